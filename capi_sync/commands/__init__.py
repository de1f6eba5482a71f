"""What `plan`, `explain`, `status`, `approve` and `prune` do, as functions of a fleet."""
