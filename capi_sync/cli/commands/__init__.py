"""One module for each command, with the way in which it prints its result."""
