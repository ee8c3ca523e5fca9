"""`calibrate` and `update`."""

from copy import copy

import numpy as np
import pytest
import torch

from avoid_ext import Detector
from avoid_ext.faults import apply_fault
from false_alarms import assert_promised
from formats.freeze import FOLDER


def test_calibrate_follows_a_change_of_camera(detector, clothes):
    detector, fresh = copy(detector).tune(0 * clothes[1][:1]), apply_fault("noisy", clothes[1])
    elbo = detector.score_samples(fresh, "elbo")
    assert detector.is_ood(fresh, 0.05).mean() > 0.8

    new = apply_fault("noisy", clothes[0][2000:2600])
    detector.calibrate(new)
    with pytest.raises(ValueError, match="was fitted to"):
        detector.calibrate(new, refit=False)
    assert_promised(detector, fresh)
    assert_promised(detector, fresh, "avoid")
    assert detector.is_ood(clothes[1][:300]).mean() > 0.8
    assert (detector.score_samples(fresh, "elbo") == elbo).all()


@pytest.mark.parametrize("count", [19, 99, 100, 600])
def test_more_images_of_the_same_source_join_the_calibration(detector, clothes, digits, count):
    more = clothes[0][2000:][:count]
    changed = copy(detector).calibrate(more)
    assert (changed.score_samples(digits) == detector.score_samples(digits)).all()
    assert changed.summary.calibration == pytest.approx(detector.summary.calibration + count, abs=2)
    assert changed.summary == copy(changed).calibrate(more).summary  # none counts twice
    assert_promised(changed, clothes[1])


@pytest.mark.parametrize(
    ("fault", "count", "refit"), [("noisy", 60, True), ("darkened", 150, False)]
)
def test_without_a_refit_the_calibration_is_replaced(detector, clothes, fault, count, refit):
    changed = copy(detector).calibrate(apply_fault(fault, clothes[0][2000:][:count]), refit=refit)
    assert changed.summary.calibration == count
    assert (changed.score_samples(clothes[0][:9]) == detector.score_samples(clothes[0][:9])).all()
    assert_promised(changed, apply_fault(fault, clothes[1]))


def test_a_new_16_bit_source_gets_its_own_window(clothes, digits):
    def scanned(images, gain, offset):
        return images[:, 0].numpy().astype(np.uint16) * gain + offset

    detector = Detector(evidence=["texture", "outline"], methods=())
    window = detector.fit(scanned(clothes[0][:500], 2, 100)).preprocessing.window
    assert detector.calibrate(scanned(clothes[0][500:700], 2, 100)).preprocessing.window == window
    detector.calibrate(scanned(clothes[0][1000:1800], 40, 9000))
    assert detector.preprocessing.window[0] > 7000
    assert_promised(detector, scanned(clothes[1], 40, 9000))
    assert detector.is_ood(scanned(digits, 40, 9000)).mean() > 0.9


def test_a_failed_call_leaves_the_detector_as_it_was(detector, clothes):
    detector = copy(detector)
    before = detector.p_values(clothes[1][:9])
    for call, message in [
        (lambda: detector.calibrate(clothes[1][:0]), "no images"),
        (
            lambda: detector.calibrate(clothes[1][:18]),
            r"at least 19 images, and got 18.*update\(\)",
        ),
        (lambda: detector.calibrate(clothes[0][:200]), r"fitted to at least \d+ of these 200"),
        (lambda: detector.calibrate(np.full((150, 28, 28), 255, np.uint8)), "found 1 among 150"),
        (lambda: detector.update([]), "no images"),
        (lambda: detector.tune([]), "no defects"),
        (lambda: detector.fit(clothes[1][:20]), "at least 100"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
    assert (detector.p_values(clothes[1][:9]) == before).all()


def test_false_alarms_and_their_like_pass_after_an_update(detector, clothes, digits, tmp_path):
    alarms = clothes[1][:500][detector.is_ood(clothes[1][:500])]
    copy(detector).update(alarms[:1]).update(alarms[1:]).save(tmp_path / "model")
    updated = Detector.load(tmp_path / "model", device="cpu")
    assert not updated.is_ood(alarms).any()
    moved = alarms.roll(1, 3)
    assert updated.is_ood(moved).mean() < 0.5 * detector.is_ood(moved).mean()
    assert (updated.score_samples(clothes[1]) >= detector.score_samples(clothes[1]) - 1e-4).all()
    assert updated.is_ood(digits).mean() > 0.95
    assert updated.is_ood(apply_fault("blurred", alarms)).all()
    np.testing.assert_equal(updated.calibration.scores, detector.calibration.scores)
    with pytest.raises(ValueError, match=r"that update\(\) has not added"):
        updated.calibrate(torch.cat([alarms, clothes[1][-10:]]))
    scorer = updated.scorer()
    exported = torch.export.export(scorer, (alarms,)).module()
    torch.testing.assert_close(exported(alarms), scorer(alarms), atol=1e-3, rtol=1e-4)


def test_a_few_images_of_a_new_kind_teach_it(detector, clothes, digits):
    updated = copy(detector).update(digits[:20])
    assert updated.is_ood(digits[20:]).mean() < 0.5
    assert updated.is_ood(apply_fault("noise", digits[:50])).all()
    assert "latent" not in updated.scorer().exemplars.names


@pytest.mark.parametrize("name", ["plain", "backed-by-transformer"])
def test_a_model_of_release_0_1_can_be_updated(name):
    stem = FOLDER / "1" / name
    detector = Detector.load(stem.with_suffix(".safetensors"), device="cpu")
    images = np.load(stem.with_suffix(".npz"))["images"]
    assert detector.is_ood(images[6:]).all()
    assert not detector.update(images[6:]).is_ood(images[6:]).any()
