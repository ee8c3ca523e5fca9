import numpy as np
import pytest
import torch

from avoid_ext.calibration.conformal import Calibration
from avoid_ext.calibration.drift import DriftTest
from avoid_ext.faults import apply_fault


def drift_of(normal, scores, groups=None):
    test = DriftTest(Calibration({"joint": np.sort(normal)}, groups or len(normal)), "joint")
    test.add(scores)
    return test.result()


@pytest.mark.parametrize(("count", "batch"), [(20, 1000), (200, 50), (200, 5000)])
def test_clean_batches_seldom_alarm(count, batch):
    random = np.random.default_rng(0)
    results = [drift_of(-random.gamma(3, 2, count), -random.gamma(3, 2, batch)) for _ in range(600)]
    assert np.mean([result.drifted for result in results]) <= 0.01


def test_a_few_outliers_beyond_every_normal_image_alarm():
    random, alarms = np.random.default_rng(0), []
    for _ in range(200):
        normal, scores = random.normal(size=200), random.normal(size=1000)
        scores[:40] = -6
        alarms.append(drift_of(normal, scores).drifted)
    assert np.mean(alarms) >= 0.95


def test_a_shift_of_the_whole_set_alarms_either_way():
    random = np.random.default_rng(0)
    for shift in (-0.5, 0.5):
        assert drift_of(random.normal(size=200), random.normal(shift, size=2000)).drifted


def test_drift_is_not_denied_when_it_cannot_be_tested():
    assert "too few" in str(drift_of(np.arange(100.0), np.full(3, -5.0), groups=2))


def test_black_frames_are_drift_and_the_cause_is_named(detector, quick, clothes):
    images = clothes[1].clone()
    assert not detector.drift(images).drifted
    images[300:350] = 0
    assert quick(clothes[0][:100]).drift(images).drifted
    drift = detector.drift(images)
    assert (drift.drifted, drift.p_value < 1e-4, drift.cause) == (True, True, "texture")
    assert detector.drift(apply_fault("upside down", clothes[1][:200])).cause == "outline"


@pytest.mark.parametrize("shuffled", [False, True])
def test_a_video_of_normal_things_is_not_drift(detector, clothes, shuffled):
    for scenes in clothes[1][:200].split(20):
        frames = scenes.repeat_interleave(30, 0)
        frames = frames + torch.randint(2, frames.shape).byte() * (frames % 255 > 20)
        drift = detector.drift(frames[torch.randperm(600)] if shuffled else frames)
        assert (drift.drifted, drift.images <= 20) == (False, True)


def test_no_images(detector):
    assert (detector.drift([]).drifted, detector.drift([]).testable) == (False, False)
