"""NodeLabelPolicies as a source of keys."""
