"""The controllers that `capi-sync run` starts."""
