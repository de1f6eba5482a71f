"""Which changes disrupt a Node, and how many may go at once."""
