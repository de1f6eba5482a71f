"""A fleet in a file, so that a plan needs no cluster and no credentials."""
