from dataclasses import astuple

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from avoid_ext.report.histogram import Histogram
from avoid_ext.report.localisation import PixelCounts
from avoid_ext.report.metrics import measure


def test_a_case_worked_by_hand():
    # From the lowest score: odd, odd, odd, normal, odd, normal, normal, odd, normal.
    metrics = measure([4, 6, 7, 9], [1, 2, 3, 5, 8])
    precisions = [1, 1, 1, 4 / 5, 5 / 8]
    assert astuple(metrics) == pytest.approx((80, 20 * sum(precisions), 25, 75))


def test_ties_are_chance():
    assert astuple(measure([1] * 3, [1])) == (50, 25, 100, 100)


def test_an_empty_side_is_refused():
    with pytest.raises(ValueError, match="2 normal and 0 odd"):
        measure([1, 2], [])


def test_aupro_weighs_each_defect_equally_and_pixel_auroc_each_pixel():
    truth, anomaly_map = np.zeros((40, 40), bool), np.zeros((40, 40), np.float32)
    truth[:20, :20] = truth[30, 30] = truth[31, 31] = True  # the last two touch at a corner
    anomaly_map[:20, :20], anomaly_map[30, 30], anomaly_map[31, 31] = 5, -1, -1
    counts = PixelCounts()
    counts.add(anomaly_map, truth)
    counts.add(np.zeros((7, 9), np.float32), None)
    assert counts.metrics().aupro == pytest.approx(50)
    assert counts.metrics().pixel_auroc == pytest.approx(100 * 400 / 402)


def test_pixel_auroc_is_scikit_learns():
    random = np.random.default_rng(0)
    truth = random.random((60, 60)) < 0.1
    anomaly_map = (random.normal(size=truth.shape) + truth).astype(np.float32)
    (counts := PixelCounts()).add(anomaly_map, truth)
    want = 100 * roc_auc_score(truth.ravel(), anomaly_map.ravel())
    assert counts.metrics().pixel_auroc == pytest.approx(want, abs=0.01)


def test_far_outliers_keep_their_own_bars():
    histogram = Histogram(np.random.default_rng(0).normal(-5, 2, 500).astype(np.float32))
    histogram.add(np.float32([-5, -50, -200, -900]))
    _, normal, scored = histogram.bars()
    assert (scored[scored > 0] == 25).all()
    assert np.count_nonzero(normal) > 8
