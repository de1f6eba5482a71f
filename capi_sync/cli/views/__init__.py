"""How the commands' results look, to a person and to a script."""
