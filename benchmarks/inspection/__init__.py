"""Camera images beside anomalib's PatchCore. Run it with `python -m benchmarks.inspection`."""
