from scipy.stats import betabinom


def assert_promised(detector, images, method="joint", *, at_most=False):
    """The number flagged lies where it would for 98 of 100 calibration sets and batches."""
    calibration, flagged = detector.calibration, detector.is_ood(images, 0.05, method)
    rank, count = calibration.rank(0.05, method), len(calibration.of(method))
    low, high = betabinom(len(flagged), rank, count + 1 - rank).ppf([0.01, 0.99])
    assert (0 if at_most else low) <= flagged.sum() <= high
