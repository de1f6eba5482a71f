"""Reads the fleet once and decides as the manager does, for the commands that are not `run`."""
