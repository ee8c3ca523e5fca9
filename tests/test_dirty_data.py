"""Training sets as they really come: tiny, repeated, contaminated, or with nothing varying."""

import numpy as np
import pytest
import torch

from avoid_ext.data import Preprocessing, read_images
from avoid_ext.faults import apply_fault
from avoid_ext.methods import METHODS
from avoid_ext.metrics import measure
from avoid_ext.training import Subset
from avoid_ext.training.splits import split_for_fitting


def repeat(images, times, jitter):
    copies = images.repeat_interleave(times, 0)
    return (copies + torch.randint(-jitter, jitter + 1, copies.shape)).clamp(0, 255).byte()


def split(images, groups=None, given=None, seen=False):
    given = None if given is None else Subset.of(given)
    return split_for_fitting(Subset.of(images), given, groups, 0, seen=seen)


def sides(splits, labels):
    return [
        set(labels[part.indices]) for part in (splits.train, splits.held_out, splits.calibration)
    ]


def assert_disjoint(splits, labels):
    parts = sides(splits, labels)
    assert all(parts)
    assert sum(map(len, parts)) == len(set.union(*parts))


def panning(scenes, frames):
    """Videos of smooth random scenes, moving a pixel a frame."""
    wide = torch.nn.functional.interpolate(
        torch.rand(scenes, 1, 6, 6 + frames // 5), (30, 30 + frames), mode="bicubic"
    )
    video = wide.unfold(3, 30, 1)[:, :, :, :frames].permute(0, 3, 1, 2, 4).flatten(0, 1)
    return (255 * video).clamp(0, 255).byte()


@pytest.mark.parametrize("jitter", [0, 1, 6])
def test_shuffled_copies_stay_on_one_side(clothes, jitter):
    order = torch.randperm(3000)
    splits = split(repeat(clothes[0][:300], 10, jitter)[order])
    assert_disjoint(splits, order.numpy() // 10)
    assert splits.duplicates == pytest.approx(2700, abs=10)
    assert len(splits.calibration) == pytest.approx(60, abs=2)


def test_a_videos_frames_stay_on_one_side():
    assert_disjoint(split(panning(60, 20)), np.arange(1200) // 20)


def test_one_long_video_is_cut_into_runs():
    splits = split(panning(1, 1500))
    train = np.zeros(1500, bool)
    train[splits.train.indices] = True
    assert 2 <= np.count_nonzero(np.diff(train)) < 25
    assert len(splits.calibration) > 50


def test_pictures_of_one_product_are_distinct(clothes):
    assert split(repeat(clothes[0][:1], 300, jitter=4)).duplicates == 0


def test_users_groups_stay_on_one_side(clothes):
    patients = np.array([f"patient {index % 40}" for index in range(600)])
    assert_disjoint(split(clothes[0][:600], patients), patients)
    with pytest.raises(ValueError, match="at least 3 groups are needed, got 2"):
        split(clothes[0][:600], np.arange(600) % 2)


@pytest.mark.parametrize("members", [1, 50])
def test_copies_across_users_groups_neither_leak_nor_join_them_all(clothes, members):
    images, pictures = clothes[0][:1000].clone(), np.arange(1000)
    pictures[::50] = 0
    pictures[501::2] = pictures[1:500:2]
    groups = np.arange(1000) // members
    splits = split(images[pictures], groups)
    assert_disjoint(splits, groups)
    assert_disjoint(splits, pictures)
    assert len(splits.calibration) > 60


def test_groups_widen_the_false_alarm_range(quick, clothes):
    plain, grouped = (
        quick(clothes[0][:600], groups=groups).summary.false_alarm_range
        for groups in (None, lambda name: int(name) % 30)
    )
    assert grouped[0] < plain[0] < 0.05 < plain[1] < grouped[1]


def test_an_image_cannot_both_train_and_calibrate(clothes):
    images, given = clothes[0][:300], clothes[0][280:380]
    splits = split(images, given=given)
    assert max(*splits.train.indices, *splits.held_out.indices) == 279
    assert len(splits.calibration) == 100
    assert split(images, given=given, seen=True).calibration.indices.min() == 20
    for seen in (False, True):
        with pytest.raises(ValueError, match="other images than those that are fitted"):
            split(images, given=images, seen=seen)


@pytest.mark.parametrize("jitter", [0, 1])
def test_repeated_images_keep_the_false_alarm_rate(quick, clothes, jitter):
    """The fresh images get the jitter too: without it they would truly differ."""
    detector = quick(repeat(clothes[0][:200], 10, jitter))
    assert detector.is_ood(repeat(clothes[1][:500], 1, jitter)).mean() < 0.2
    assert detector.summary.duplicates >= 1800


def test_one_percent_of_outliers_costs_little_and_is_pointed_out(quick, clothes, digits):
    clean = clothes[0][:3000]
    dirty = clean.clone()
    dirty[::100] = digits[:30]
    detectors = quick(clean), quick(dirty)
    before, after = (
        measure(*map(detector.score_samples, (clothes[1][:500], digits[30:]))).auroc
        for detector in detectors
    )
    assert before > 99
    assert after > before - 3
    assert sum(int(name) % 100 == 0 for name, _ in detectors[1].summary.oddest) >= 5


def test_a_hundred_images_are_enough(quick, clothes, digits):
    detector = quick(clothes[0][:100])
    summary = detector.summary
    assert (summary.train, summary.held_out, summary.calibration) == (60, 20, 20)
    assert summary.smallest_alpha == 1 / 21
    assert measure(*map(detector.score_samples, (clothes[1][:300], digits))).auroc > 90
    assert detector.is_ood(apply_fault("noise", digits[:20])).all()


def test_fewer_are_refused(quick, clothes):
    with pytest.raises(ValueError, match=r"at least 100 distinct images, and found 99$"):
        quick(clothes[0][:99])
    with pytest.raises(ValueError, match="found 50 among 500, the rest being copies"):
        quick(repeat(clothes[0][:50], 10, jitter=1))
    with pytest.raises(ValueError, match="found 1 among 200"):
        quick(torch.zeros(200, 1, 8, 8, dtype=torch.uint8))


@pytest.mark.parametrize("kind", ["grey as colour", "black border", "binary", "flat", "8 x 8"])
def test_statistics_that_never_vary(quick, clothes, kind):
    images = clothes[0][:700]
    images = {
        "grey as colour": images.expand(-1, 3, -1, -1),
        "black border": torch.nn.functional.pad(images[..., 10:18, 10:18], (12,) * 4),
        "binary": (images > 100).byte() * 255,
        "flat": apply_fault("constant", images.expand(-1, 3, -1, -1)),
        "8 x 8": read_images(images, Preprocessing(1, 8, 8)),
    }[kind]
    detector = quick(images[:600])
    odd = torch.cat([apply_fault(name, images[:20]) for name in ("noise", "constant")])
    for method in METHODS:
        assert (np.abs(detector.score_samples(odd, method)) < 1e9).all()
    assert detector.is_ood(odd[:20]).mean() > 0.9
    assert detector.is_ood(images[600:]).mean() < 0.2
