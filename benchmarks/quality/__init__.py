"""Detection quality on public data sets. Run it with `python -m benchmarks.quality`."""
