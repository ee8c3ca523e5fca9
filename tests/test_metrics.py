from dataclasses import astuple

import pytest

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
