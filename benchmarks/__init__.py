"""Latency benchmarks for pytest, and in `quality` the detection experiments."""
