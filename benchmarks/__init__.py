"""Benchmarks on real control planes. Run one with `python -m benchmarks.NAME`."""
