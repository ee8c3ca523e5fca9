"""Training sets as they really come: tiny, repeated, contaminated, or with nothing varying."""

import os

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader

from avoid_ext import Detector
from avoid_ext.calibration.grouping import group_images
from avoid_ext.calibration.labels import Named, number_groups
from avoid_ext.calibration.splits import split_for_fitting
from avoid_ext.data import Preprocessing, read_images
from avoid_ext.faults import apply_fault
from avoid_ext.report.metrics import measure
from avoid_ext.runtime.options import METHODS
from avoid_ext.training import Subset
from false_alarms import assert_promised

PATIENTS = [("train", "ben"), ("other/calibration", "cara")]


def repeat(images, times, jitter):
    copies = images.repeat_interleave(times, 0)
    return (copies + torch.randint(-jitter, jitter + 1, copies.shape)).clamp(0, 255).byte()


def split(images, groups=None, given=None, seen=False):
    sets = [Subset.of(part) for part in (images, given) if part is not None]
    names = [[f"{side} {index}" for index in range(len(part))] for side, part in enumerate(sets)]
    grouping = group_images(
        sets, number_groups(groups, [Named(images, x, (), len(x)) for x in names]), 0
    )
    return split_for_fitting(sets[0], None if given is None else sets[1], grouping, 0, seen=seen)


def duplicates(images):
    return group_images([Subset.of(images)], None, 0).count_duplicates(len(images))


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
    assert duplicates(repeat(clothes[0][:300], 10, jitter)[order]) == pytest.approx(2700, abs=10)
    assert len(splits.calibration) == pytest.approx(60, abs=2)


def test_loose_copies_among_varied_images_are_not_taken_for_variants(clothes):
    images = torch.cat([clothes[0][:900], repeat(clothes[0][900:920], 5, jitter=60)])
    assert (group_images([Subset.of(images[torch.randperm(1000)])], None, 0).recurring < 0).all()


def test_a_videos_frames_stay_on_one_side():
    assert_disjoint(split(panning(60, 20)), np.arange(1200) // 20)


def test_one_long_video_is_cut_into_runs():
    splits = split(panning(1, 1500))
    train = np.zeros(1500, bool)
    train[splits.train.indices] = True
    assert 2 <= np.count_nonzero(np.diff(train)) < 25
    assert len(splits.calibration) > 50


@pytest.mark.parametrize("products", [1, 3, 10])
def test_pictures_of_a_few_products_are_distinct(clothes, products):
    assert duplicates(repeat(clothes[0][:products], 600 // products, jitter=4)) == 0


@pytest.mark.parametrize("jitter", [0, 3])
def test_a_picture_that_keeps_recurring_is_normal(quick, clothes, jitter):
    def with_idle_frames(images):
        idle = repeat(torch.full((1, 1, 28, 28), 90), len(images) // 2, jitter)
        return torch.cat([images, idle])[torch.randperm(len(images) + len(idle))]

    detector = quick(with_idle_frames(clothes[0][:600]))
    assert_promised(detector, with_idle_frames(clothes[1]))


@pytest.mark.parametrize("order", ["as they came", "by product"])
def test_rare_variants_before_a_fixed_camera_are_normal(quick, clothes, order):
    def frames(products):
        return repeat(clothes[0][products] // 2 + 40, 1, jitter=5)

    products = torch.cat([torch.arange(2).repeat(168), torch.arange(2, 14).repeat(12)])
    products = products[torch.randperm(480)] if order == "as they came" else products.sort().values
    detector = quick(frames(products))
    low, high = detector.summary.false_alarm_range
    assert (detector.summary.duplicates, high < 0.1) == (0, True)
    assert low / 2 < detector.is_ood(frames(products.repeat(3))).mean() < high
    variants = frames(torch.arange(2, 14).repeat(50))
    assert detector.is_ood(variants).reshape(50, 12).mean(0).max() < 0.4
    variants[:, :, 12:16, 12:16] = 255
    assert detector.is_ood(variants).mean() > 0.9


def test_placeholders_that_count_as_normal_are_named(quick, clothes, tmp_path):
    images = clothes[0][:1000].clone()
    images[torch.arange(60) * 16 + 3] = 200
    detector = quick(images)
    assert (detector.summary.duplicates >= 59, detector.summary.recurring) == (True, (("3", 60),))
    detector.save(tmp_path / "model")
    said = str(Detector.load(tmp_path / "model").summary)
    assert "60 images show one picture that recurs, and were counted as normal" in said
    assert ("remove its copies" in said, "like 3" in said) == (True, False)


def test_deduplication_can_be_turned_off(clothes):
    images = repeat(clothes[0][:30], 10, jitter=1)
    with pytest.raises(ValueError, match="deduplicate=False"):
        Detector(size=8).fit(images, epochs=1)
    assert Detector(size=8, deduplicate=False).fit(images, epochs=1).summary.calibration == 60


def test_given_calibration_images_share_no_scene_or_group_with_training(clothes):
    clips = panning(60, 20).unflatten(0, (60, 20))
    splits = split(clips[:, :16].flatten(0, 1), given=clips[:10, 15:].flatten(0, 1))
    assert min(*splits.train.indices, *splits.held_out.indices) == 10 * 16

    splits = split(clothes[0][:300], lambda name: int(name[2:]) // 10, given=clothes[1][:50])
    assert min(*splits.train.indices, *splits.held_out.indices) == 50
    assert len(set(splits.calibration_groups)) == 5


def test_calibration_images_that_are_altered_copies_leave_the_training_set(clothes):
    wide = panning(300, 5).unflatten(0, (300, 5))
    splits = split(wide[:, 0], given=apply_fault("JPEG 50", wide[:60, 1]))
    assert min(*splits.train.indices, *splits.held_out.indices) == 60


def test_labels_must_cover_the_calibration_images_too(clothes):
    images, given, patients = clothes[0][:300], clothes[1][:50], np.arange(350) % 100
    with pytest.raises(ValueError, match="300 images and then for the 50 calibration images"):
        split(images, patients[:300], given=given)
    splits = split(images, patients, given=given)
    assert patients[[*splits.train.indices, *splits.held_out.indices]].min() == 50


def test_a_patients_folder_is_one_group_in_both_sets():
    sets = [
        Named(root, [f"{root}/{x}/1.png" for x in ("anna", who)], (), 2) for root, who in PATIENTS
    ]
    assert number_groups(os.path.dirname, sets).tolist() == [0, 1, 0, 2]


def test_groups_need_a_known_order(clothes):
    with pytest.raises(ValueError, match="DataLoader that shuffles"):
        Detector().fit(DataLoader(clothes[0][:120], shuffle=True), groups=np.arange(120))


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
        quick(clothes[0][:600], groups=groups).summary
        for groups in (None, lambda name: int(name) % 30)
    )
    (low, high), (lower, higher) = plain.false_alarm_range, grouped.false_alarm_range
    assert lower < low < 0.05 < high < higher
    assert "too few to promise" in str(grouped)
    assert "too few to promise" not in str(plain)


def test_an_image_cannot_both_train_and_calibrate(clothes):
    images, given = clothes[0][:300], clothes[0][280:380]
    splits = split(images, given=given)
    assert max(*splits.train.indices, *splits.held_out.indices) < 280
    assert len(splits.train) + len(splits.held_out) > 270
    assert len(splits.calibration) == 100
    assert split(images, given=given, seen=True).calibration.indices.min() == 20
    for seen in (False, True):
        with pytest.raises(ValueError, match="other images and groups than those that are fitted"):
            split(images, given=images, seen=seen)


@pytest.mark.parametrize("jitter", [0, 1])
def test_repeated_images_keep_the_false_alarm_rate(quick, clothes, jitter):
    """The fresh images get the jitter too: without it they would truly differ."""
    detector = quick(repeat(clothes[0][:700], 4, jitter))
    assert_promised(detector, repeat(clothes[1], 1, jitter))
    assert detector.summary.duplicates >= 2100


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
    with pytest.raises(ValueError, match="all alike"):
        quick(torch.zeros(200, 1, 8, 8, dtype=torch.uint8))


@pytest.mark.parametrize("kind", ["grey as colour", "black border", "binary", "flat", "8 x 8"])
def test_statistics_that_never_vary(quick, clothes, kind):
    images = clothes[0][:1200]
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
    assert_promised(detector, images[600:], at_most=True)
