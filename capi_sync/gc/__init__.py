"""The collector, which deletes per-node objects whose Node is gone."""
