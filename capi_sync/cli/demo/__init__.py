"""`capi-sync demo`."""
