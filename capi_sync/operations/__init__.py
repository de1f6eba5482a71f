"""What the commands do with a fleet, which they read from lists or from a snapshot."""
