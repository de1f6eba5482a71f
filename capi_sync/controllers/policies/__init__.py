"""Follows NodeLabelPolicies: their finalizers, limits and status."""
