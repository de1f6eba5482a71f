"""Reading and checking the files that `-f` names."""
