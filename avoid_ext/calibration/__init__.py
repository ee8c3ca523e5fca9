"""What the false-alarm rate rests on: duplicates, splits, conformal p-values and thresholds."""
