"""The sources of keys: Machines, policies and feature rules. Pure."""
