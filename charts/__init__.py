"""The Helm chart, and the scripts that derive the other manifests from it."""
