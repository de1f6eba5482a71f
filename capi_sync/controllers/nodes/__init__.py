"""Keeps each Node equal to what its sources want."""
