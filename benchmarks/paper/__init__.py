"""The paper's experiments, and its rivals. Run them with `python -m benchmarks.paper`."""
