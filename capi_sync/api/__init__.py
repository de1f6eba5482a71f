"""Pydantic models of the Kubernetes objects that capi-sync reads. No I/O."""
