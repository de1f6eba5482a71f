"""Benchmarks on real control planes, for Linux. See `python -m benchmarks --help`."""
