"""The sources of keys."""
