import math
import warnings
from copy import copy

import numpy as np
import pytest
import torch
from scipy.stats import false_discovery_control

from avoid_ext import Detector
from avoid_ext.calibration.conformal import Calibration
from avoid_ext.calibration.thresholds import Rule, decide
from avoid_ext.calibration.tuning import tune
from avoid_ext.evidence.estimators import GaussianMixture, RareKinds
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
def test_the_rule_flags_the_share_that_it_promises(count, alpha):
    scores = np.random.default_rng(1).normal(0, 5, 1000)
    promised = math.floor(alpha * (count + 1)) / (count + 1)
    found = rates(scores, count, alpha)
    assert abs(found.mean() - promised) < 4 * found.std() / len(found) ** 0.5
    assert rates(np.round(scores / 20), count, alpha).mean() < promised


def test_whole_fits_keep_the_promise_on_fresh_images(clothes):
    """Each has its own images, each image twice, so that any leak between the splits shows."""
    found = [
        Detector(seed=seed, evidence=["texture", "outline"], methods=())
        .fit(some.repeat(2, 1, 1, 1))
        .is_ood(clothes[1])
        .mean()
        for seed, some in enumerate(clothes[0].split(200))
    ]
    assert np.mean(found) == pytest.approx(2 / 41, abs=0.018)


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


@pytest.mark.parametrize("count", [60, 500])
def test_fdr_bounds_the_normal_share_of_the_flagged(count):
    random, shares, caught = np.random.default_rng(0), [], []
    for _ in range(400):
        calibration = Calibration({"joint": np.sort(random.normal(size=count))}, count)
        scores = np.concatenate([random.normal(size=80), random.normal(-4, size=20)])
        with warnings.catch_warnings(action="ignore"):
            found = decide(calibration, "joint", scores, Rule(fdr=0.1))
        assert (found.is_ood == (false_discovery_control(found.p_values) <= 0.1 + 1e-12)).all()
        shares.append(found.is_ood[:80].sum() / max(1, found.is_ood.sum()))
        caught.append(found.is_ood[80:].mean())
    assert 0.04 < np.mean(shares) < 0.1
    assert np.mean(caught) > 0.6


def test_fdr_says_when_the_calibration_is_too_small(detector, clothes):
    one_outlier = torch.cat([clothes[1][:200], apply_fault("noise", clothes[1][:1])])
    with pytest.warns(UserWarning, match="too few calibration images to flag anything at fdr=0.05"):
        assert not detector.is_ood(one_outlier, fdr=0.05).any()
    with pytest.raises(ValueError, match="needs at least 999 calibration images"):
        detector.is_ood(one_outlier, fdr=0.001)
    assert detector.is_ood(one_outlier[-5:], fdr=0.05)[-1]


def test_a_threshold_is_a_plain_cut_and_excludes_the_others(detector, clothes):
    images = clothes[1][:100]
    found = detector.detect(images, threshold=-8)
    assert (found.is_ood == (detector.score_samples(images) < -8)).all()
    assert found.alpha == pytest.approx(found.is_ood.mean(), abs=0.1)
    with pytest.raises(ValueError, match="give one of alpha, fdr and threshold, got alpha and fdr"):
        detector.detect(images, 0.05, fdr=0.1)
    with pytest.raises(ValueError, match="finite"):
        detector.detect(images, threshold=math.nan)


def test_tuning_puts_a_saved_threshold_in_the_gap(detector, clothes, tmp_path):
    defects = apply_fault("blurred", clothes[1][500:800])
    copy(detector).tune(defects=defects[:5]).save(tmp_path / "model")
    tuned = Detector.load(tmp_path / "model", device="cpu")
    tuning = tuned.summary.tuning
    assert (tuning.normal_flagged, tuning.defects_flagged) == (0, 5)
    assert "at most 0.3% of normal images to be flagged, and at least 83%" in str(tuned.summary)
    assert tuned.is_ood(clothes[1][:500]).mean() < 0.01
    assert tuned.is_ood(defects).mean() > 0.95
    for options in ({"alpha": 0.05}, {"method": "elbo"}):
        assert (tuned.is_ood(clothes[1], **options) == detector.is_ood(clothes[1], **options)).all()


def test_tuning_on_overlapping_or_invisible_defects():
    normal = np.arange(100, dtype=np.float32)
    tuning = tune(normal, np.float32([-5, 0.5, 2.5, 90]))
    assert (tuning.defects_flagged, tuning.normal_flagged, 2.5 < tuning.threshold < 3) == (
        3,
        3,
        True,
    )
    with pytest.raises(ValueError, match="no threshold separates them"):
        tune(normal, np.float32([70, 80, 99]))


def test_a_rare_kind_of_normal_image_does_not_fill_the_tail():
    common, rare = torch.randn(4000, 6), 0.3 * torch.randn(120, 6) + torch.eye(6)[0] * 12
    train, outliers = (
        torch.cat([common[:3000], rare[:60]]),
        torch.randn(200, 6) - torch.eye(6)[1] * 9,
    )
    plain = GaussianMixture.fit(train, 0)
    density = RareKinds.fit(plain, train)
    assert plain(rare[60:]).min() > plain(outliers).median()
    assert density(rare[60:]).max() < density(outliers).median()
    assert density(rare[60:]).min() > density(common[3000:]).quantile(0.95)
