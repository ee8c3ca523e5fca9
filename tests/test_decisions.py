import math
from copy import copy

import numpy as np
import pytest

from avoid_ext.calibration.conformal import Calibration
from avoid_ext.faults import apply_fault
from avoid_ext.runtime.options import METHODS


def rates(scores, count, alpha):
    """The share of the other scores that is flagged, for many random calibration sets."""
    random, found = np.random.default_rng(0), []
    for _ in range(2000):
        chosen, fresh = np.split(random.permutation(scores), [count])
        p_values = Calibration({"joint": np.sort(chosen)}, count).p_values("joint", fresh)
        found.append((p_values <= alpha).mean())
    return np.array(found)


@pytest.mark.parametrize(("count", "alpha"), [(19, 0.05), (40, 0.05), (50, 0.05), (500, 0.01)])
def test_the_false_alarm_rate_is_as_promised(detector, clothes, count, alpha):
    scores = detector.score_samples(clothes[1])
    promised = math.floor(alpha * (count + 1)) / (count + 1)
    found = rates(scores, count, alpha)
    assert abs(found.mean() - promised) < 4 * found.std() / len(found) ** 0.5
    assert rates(np.round(scores / 20), count, alpha).mean() < promised


def test_the_stated_range_holds_nine_times_in_ten():
    low, high = Calibration({"joint": np.zeros(60)}, 60).false_alarm_range(0.05)
    found = rates(np.arange(5000.0), 60, 0.05)
    assert ((low <= found) & (found <= high)).mean() == pytest.approx(0.9, abs=0.03)


@pytest.mark.parametrize("method", METHODS)
def test_p_values_are_uniform_and_decide(detector, clothes, method):
    images = clothes[1][:400]
    p_values = detector.p_values(images, method)
    assert np.quantile(p_values, [0.1, 0.5, 0.9]) == pytest.approx([0.1, 0.5, 0.9], abs=0.1)
    for alpha in (0.1, p_values.min()):
        assert (detector.is_ood(images, alpha, method) == (p_values <= alpha)).all()


def test_ties_are_not_flagged():
    calibration = Calibration({"joint": np.float32([1, 1, 2, 3])}, 4)
    assert calibration.p_values("joint", np.float32([0, 1, 2, 9])).tolist() == [0.2, 0.6, 0.8, 1]
    assert calibration.threshold("joint", 0.4) == 1


def test_an_alpha_out_of_reach_says_how_many_images_it_needs(detector, clothes):
    with pytest.raises(ValueError, match="at least 999 calibration images"):
        detector.is_ood(clothes[1][:1], alpha=0.001)
    for alpha in (0, 1, 5, math.nan):
        with pytest.raises(ValueError, match="between 0 and 1"):
            detector.is_ood(clothes[1][:1], alpha=alpha)


def test_calibrate_follows_a_change_of_camera(detector, clothes):
    def camera(images):
        return apply_fault("noisy", images)

    detector, fresh = copy(detector), camera(clothes[1][:300])
    elbo = detector.score_samples(fresh, "elbo")
    assert detector.is_ood(fresh).mean() > 0.8

    new = camera(clothes[0][2000:2600])
    detector.calibrate(new)
    with pytest.raises(ValueError, match="was fitted to"):
        detector.calibrate(new, refit=False)
    assert detector.is_ood(fresh).mean() < 0.12
    assert detector.is_ood(fresh, method="avoid").mean() < 0.12
    assert detector.is_ood(clothes[1][:300]).mean() > 0.8
    assert (detector.score_samples(fresh, "elbo") == elbo).all()


@pytest.mark.parametrize(("count", "refit"), [(40, True), (150, False)])
def test_calibrate_without_a_refit_uses_every_image(detector, clothes, count, refit):
    changed = copy(detector).calibrate(clothes[1][:count], refit=refit)
    assert changed.summary.calibration == count
    assert (changed.score_samples(clothes[0][:9]) == detector.score_samples(clothes[0][:9])).all()


def test_a_failed_call_leaves_the_detector_as_it_was(detector, clothes):
    detector = copy(detector)
    before = detector.p_values(clothes[1][:9])
    with pytest.raises(ValueError, match="no images"):
        detector.calibrate(clothes[1][:0])
    with pytest.raises(ValueError, match=r"fitted to at least \d+ of these 200 images"):
        detector.calibrate(clothes[0][:200])
    with pytest.raises(ValueError, match="found 1 among 150"):
        detector.calibrate(np.full((150, 28, 28), 255, np.uint8))
    with pytest.raises(ValueError, match="at least 100"):
        detector.fit(clothes[1][:20])
    assert (detector.p_values(clothes[1][:9]) == before).all()
