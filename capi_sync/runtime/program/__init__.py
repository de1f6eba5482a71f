"""A whole controller program: its flags, and the manifests that install it."""
