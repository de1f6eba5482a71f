"""Taking stock of a fleet's labels and taints, and writing the policies that take them over."""
