"""FDR, drift, calibration and the audit. Run it with `python -m benchmarks.decisions`."""
