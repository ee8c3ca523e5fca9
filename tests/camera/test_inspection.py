"""Camera images without a backbone: defects, where they are, few images and harmless changes."""

import io
from copy import copy

import numpy as np
import pytest
import torch
from PIL import Image
from scipy import ndimage

from avoid_ext import Detector, Tolerance, example
from avoid_ext.calibration.same_part import merge_same_parts
from avoid_ext.data.subset import Subset
from avoid_ext.data.tolerance import rotated
from avoid_ext.example.plates import DEFECTS
from avoid_ext.training.variations import lie_at_any_angle


def fitted(images, **options):
    return Detector(device="cpu", backbone=None, **options).fit(images)


def lit(images, gain):
    return (images * gain).round().clip(0, 255).astype(np.uint8)


def as_jpeg(images, quality):
    files = [io.BytesIO() for _ in images]
    for image, file in zip(images, files, strict=True):
        Image.fromarray(image).save(file, "JPEG", quality=quality)
    return np.stack([Image.open(file) for file in files])


@pytest.mark.parametrize("defect", DEFECTS)
def test_a_defect_is_flagged_and_its_box_is_on_it(inspector, defect):
    images, truths = zip(*(example.plate(500 + seed, defect) for seed in range(8)), strict=True)
    found = inspector.detect(list(images))
    assert found.is_ood.all()
    for truth, mask, boxes in zip(truths, found.masks, found.boxes, strict=True):
        left, top, right, bottom = boxes[0]
        assert truth[top:bottom, left:right].sum() > 0.5 * truth.sum()
        assert mask.mean() < 0.1


def test_every_image_fills_the_banks_and_calibrates(inspector, good):
    summary, found = inspector.summary, inspector.detect(good)
    assert (summary.left_out, summary.calibration, summary.smallest_alpha) == (40, 40, 1 / 41)
    assert "320 x 240" in str(summary)
    assert found.is_ood.mean() < 0.1
    assert not np.stack(found.masks)[~found.is_ood].any()
    assert 0.3 < found.p_values.mean() < 0.75


def test_five_images_are_enough_and_allow_one_in_six(train, good):
    detector, labelled = fitted(train[:5]), good[:6].copy()
    labelled[:, 100:130, 70:100] = 255
    with pytest.warns(UserWarning, match="using alpha=1/6"):
        assert detector.is_ood(labelled).all()
    with pytest.raises(ValueError, match="at least 19 calibration images"):
        detector.detect(good, alpha=0.05)
    with pytest.raises(ValueError, match="not for avoid, which needs 100"):
        detector.score_samples(good, "avoid")
    with pytest.raises(ValueError, match="at least 5 distinct images, and found 4"):
        fitted(train[:4].repeat(50, 0))
    with pytest.raises(ValueError, match="for the paper's methods, fitting needs at least 100"):
        fitted(train[:5], methods=["avoid"])


def test_the_false_alarm_rate_holds_over_draws_of_five(plates):
    small = plates(1000, 160)[:, 24:120, 24:120].reshape(8, 20, 96, 96, 3)
    rates = [fitted(draw[:5]).is_ood(draw[5:], 1 / 6).mean() for draw in small]
    assert 0 < np.mean(rates) < 1 / 6 + 0.08


def test_copies_and_groups_are_left_out_together(train, good):
    noise = np.random.default_rng(0).integers(-1, 2, (30, 240, 320, 3))
    copies = lit(train[:10].repeat(3, 0) + noise, 1)
    for options in ({}, {"groups": np.arange(30) // 3}):
        detector = Detector(backbone=None, deduplicate=not options).fit(copies, **options)
        assert detector.summary.calibration_groups <= 10
        assert detector.is_ood(good, 0.1).mean() < 0.25
    assert fitted(copies, deduplicate=False).is_ood(good, 0.1).mean() > 0.3


def test_several_exposures_of_one_part_are_left_out_together(train, good):
    exposures = [lit(train[:12], gain) for gain in (0.6, 0.8, 1.0)]
    detector = fitted(np.concatenate(exposures))
    assert detector.summary.calibration_groups <= 12
    for gain in (0.6, 1.0):
        assert detector.is_ood(lit(good[:30], gain), 0.1).mean() < 0.25


def test_harmless_changes_pass(inspector, good):
    changed = [
        as_jpeg(np.roll(lit(good, 1.05), (3, 3), (1, 2)), 90),
        as_jpeg(ndimage.shift(lit(good, 0.95), (0, -3, 3, 0), order=0, mode="nearest"), 90),
        lit(255 * (good / 255) ** 1.05, 1),
    ]
    rates = [inspector.is_ood(images).mean() for images in changed]
    assert np.mean(rates) <= inspector.is_ood(good).mean() + 0.1
    assert max(rates) < 0.25


def test_blur_is_seen_in_a_faint_picture():
    noise = np.random.default_rng(0).normal(size=(13, 200, 200))
    detail, shading = (ndimage.gaussian_filter(noise, (0, x, x)) for x in (1, 20))
    faint = (100 + 6 * detail + 400 * shading).round().astype(np.uint8)
    found = fitted(faint[:12]).detect([ndimage.gaussian_filter(faint[12], 3)], 0.1)
    assert found.reasons == ["blurrier than normal"]


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda x: 0 * x, "darker than normal"),
        (lambda x: x // 2, "darker than normal"),
        (lambda x: ndimage.gaussian_filter(x, (0, 3, 3, 0)), "blurrier than normal"),
        (
            lambda x: np.pad(x, [(0, 0), (0, 0), (80, 80), (0, 0)], "edge"),
            "wider than normal images",
        ),
    ],
)
def test_a_bad_frame_is_flagged_for_its_own_reason(inspector, good, change, reason):
    found = inspector.detect(change(good[:6]))
    assert found.is_ood.all()
    assert set(found.reasons) == {reason}


def test_a_stain_is_not_blamed_on_the_lamp(inspector, plates):
    assert set(inspector.detect(plates(500, 6, "stain")).reasons) == {
        "a part unlike any in normal images"
    }


def test_the_tolerance_can_be_widened_or_turned_off(train, good, plates):
    turned = np.stack([Image.fromarray(x).rotate(10, 2, fillcolor=(38, 52, 46)) for x in good[:20]])
    wide, strict = (
        fitted(train[:20], tolerance=tolerance)
        for tolerance in (Tolerance(light=0.5, rotation=15), None)
    )
    for images in (turned, lit(good[:20], 0.6), lit(good[:20], 0.9)):
        assert wide.is_ood(images).mean() < 0.3
        assert strict.is_ood(images).mean() > 0.9
    assert wide.is_ood(plates(500, 8, "stain")).mean() > 0.7


def test_whether_parts_lie_at_any_angle_is_read_from_the_images(train):
    upright = torch.from_numpy(train[:6, 10:130, 10:130]).permute(0, 3, 1, 2)
    turned = torch.stack([rotated(image, 67 * index) for index, image in enumerate(upright)])
    assert [lie_at_any_angle(Subset.of(images)) for images in (upright, turned)] == [False, True]


def test_images_of_many_sizes_keep_their_own(train, good):
    def cropped(images):
        return [x[: 200 + 5 * (at % 8), : 320 - 7 * (at % 5)] for at, x in enumerate(images)]

    detector, new = fitted(cropped(train)), cropped(good[:20])
    found = detector.detect(new)
    assert [x.shape for x in found.maps] == [x.shape[:2] for x in new]
    assert found.is_ood.mean() < 0.3
    assert np.allclose([detector.score_samples([x])[0] for x in new], found.scores, atol=1e-2)
    shape = detector.preprocessing
    assert detector.explain(new).maps.shape == (20, shape.height, shape.width)


def test_a_larger_picture_of_the_same_part_is_brought_to_the_same_scale(inspector):
    image, truth = example.plate(500, "stain")
    found = inspector.detect([image.repeat(3, 0).repeat(3, 1)])
    left, top, right, bottom = found.boxes[0][0]
    assert found.masks[0].shape == (720, 960)
    assert truth[top // 3 : bottom // 3, left // 3 : right // 3].any()


def test_nothing_outside_the_region_matters(train, good, plates, tmp_path):
    region = np.zeros((60, 80), bool)
    region[:, :40] = True
    Image.fromarray(region).save(tmp_path / "region.png")
    fitted(train[:20], region=tmp_path / "region.png").save(tmp_path / "model")
    detector, outside, inside = Detector.load(tmp_path / "model"), good[:5].copy(), good[:5].copy()
    outside[:, :, 160:], inside[:, 100:110, 100:110] = 255, 255
    assert (detector.score_samples(outside) == detector.score_samples(good[:5])).all()
    inside[:, 100:110, 152:170] = 0
    found = detector.detect(inside)
    assert all(mask[105, 105] and not mask[:, 160:].any() for mask in found.masks)


def test_native_resolution_finds_a_spot_that_shrinking_loses():
    def cloth(seed):
        noise = np.random.default_rng(seed).normal(0, 60, (1280, 1280))
        return lit(128 + ndimage.gaussian_filter(noise, 1.5), 1)

    train, spotted = [cloth(seed) for seed in range(5)], cloth(9)
    spotted[640:644, 853:857] = 200  # where four tiles meet
    native, shrunk = (fitted(train, resolution=side) for side in ("native", 128))
    found = native.detect([cloth(9), spotted], 1 / 6)
    (left, top, right, bottom), clean = found.boxes[1][0], found.maps[0]
    assert (left < 855 < right, top < 642 < bottom, right - left < 100) == (True,) * 3
    assert found.scores[1] < found.scores[0] - 10
    assert np.ptp(shrunk.score_samples([cloth(9), spotted])) < 2
    assert max(np.abs(clean.mean(axis)[32:-32]).max() for axis in (0, 1)) < 1  # no seam


def test_saving_repeating_and_tracing(inspector, train, good, tmp_path):
    inspector.save(tmp_path / "model")
    fitted(train).save(tmp_path / "again")
    assert (tmp_path / "again").read_bytes() == (tmp_path / "model").read_bytes()
    loaded, want = (
        Detector.load(tmp_path / "model", device="cpu"),
        inspector.score_samples(good[:3]),
    )
    assert (loaded.score_samples(good[:3]) == want).all()
    assert (loaded.backbone, loaded.tolerance) == (None, "auto")
    assert len(loaded.detect([])) == 0
    scorer, images = loaded.scorer(), torch.from_numpy(good[:3]).permute(0, 3, 1, 2)
    torch.compiler.reset()
    compiled = torch.compile(scorer, fullgraph=True, backend="aot_eager")
    for traced in (compiled, torch.export.export(scorer, (images,)).module()):
        assert np.allclose(traced(images), want, atol=1e-2)


def test_an_accepted_mark_passes_and_other_defects_do_not(inspector, good, plates, tmp_path):
    def marked(images):
        images = images.copy()
        images[:, 150:162, 110:130] = (40, 70, 200)  # an inspector's blue dot
        return images

    assert inspector.is_ood(marked(good[:20])).all()
    copy(inspector).update(marked(good[:1])).save(tmp_path / "model")
    updated = Detector.load(tmp_path / "model", device="cpu")
    assert not updated.is_ood(marked(good[:1])).any()
    assert updated.update(marked(good[1:4])).is_ood(marked(good[4:24])).mean() < 0.3
    assert updated.is_ood(good).sum() <= inspector.is_ood(good).sum()
    assert updated.is_ood(marked(plates(500, 6, "stain"))).all()
    assert not updated.update(good[:1] // 2).is_ood(good[1:9] // 2).any()


def test_calibrating_keeps_the_same_line_and_follows_a_new_one(inspector, good, plates):
    more = copy(inspector).calibrate(good[:20])
    assert more.summary.calibration == 60
    assert not inspector.drift(good).drifted
    assert inspector.drift(good // 2).cause == "lighting"
    moved = copy(inspector).calibrate(255 - good[:25])
    assert moved.is_ood(255 - good[25:]).mean() < 0.15
    assert moved.is_ood(255 - plates(500, 6, "scratch")).all()


def test_the_papers_methods_keep_their_own_split(plates):
    images = plates(2000, 110)[:, 24:104, 24:104]
    detector = Detector(device="cpu", backbone=None, size=16, deduplicate=False)
    detector.fit(images[:100], epochs=1)
    assert detector.scorer("avoid").vae.shape == (3, 16, 16)
    assert [len(detector.calibration.of(name)) for name in ("joint", "avoid")] == [100, 20]
    assert detector.detect(images[100:], method="avoid").p_values.min() >= 1 / 21


def test_a_fit_keeps_a_bounded_sample(train, monkeypatch):
    monkeypatch.setattr("avoid_ext.data.training.MOST_PIXELS", 20 * 240 * 320)
    monkeypatch.setattr("avoid_ext.training.leave_one_out.MOST_PIXELS", 12 * 240 * 320)
    summary = Detector(backbone=None).fit(iter(train), groups=np.arange(40) // 2).summary
    assert (summary.images, summary.left_out) == (40, 12)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"resolution": "full"}, "'auto', 'native' or a side"),
        ({"tolerance": {"light": 5}}, "light must be from 0 to 0.9"),
        ({"tolerance": {"zoom": 1}}, "a tolerance has light, shift"),
        ({"region": np.zeros((4, 4))}, "region is empty"),
        ({"tolerance": {"flips": True}}, "this fit works on thumbnails"),
    ],
)
def test_mistakes_are_named(clothes, options, message):
    with pytest.raises(ValueError, match=message):
        Detector(**options).fit(clothes[0][:120])


def test_parts_in_similar_poses_do_not_chain_into_one_group():
    arcs = [
        torch.tensor([centre + 0.1 * step, 0.0]) for centre in range(0, 80, 10) for step in range(4)
    ]
    assert len(set(merge_same_parts(torch.stack(arcs), np.arange(32)))) == 8
    chain = torch.stack([torch.arange(60.0), torch.zeros(60)], dim=1)
    assert np.bincount(merge_same_parts(chain, np.arange(60))).max() <= 4


def test_independent_parts_stay_independent(inspector):
    assert inspector.summary.calibration_groups == 40


def test_one_dark_training_frame_switches_nothing_off(train, good, plates):
    detector = fitted(np.concatenate([train[:20], lit(train[20:21], 0.4)]))
    assert detector.is_ood(lit(good[:5], 0.5)).all()
    assert detector.is_ood(plates(300, 5, "stain")).all()


def test_an_accepted_dark_image_leaves_other_brightnesses_unusual(inspector, good):
    detector = copy(inspector).update(lit(good[:1], 0.4))
    assert not detector.is_ood(lit(good[:1], 0.4)).any()
    assert detector.is_ood(lit(good[1:5], 0.65)).all()


def test_a_few_bad_images_do_not_replace_the_calibration(inspector, good, plates):
    detector = copy(inspector)
    for bad in (lit(good[20:24], 0.5), plates(300, 7, "stain")):
        with pytest.raises(ValueError, match=rf"{len(bad)} of these \d+ images are far from"):
            detector.calibrate(np.concatenate([good[:16], bad]))
    assert detector.summary == inspector.summary
    assert "have joined them" in str(detector.calibrate(good[:20]).summary)


def test_saved_copies_of_training_images_do_not_calibrate(inspector, train):
    noise = np.random.default_rng(0).integers(0, 2, train.shape, np.uint8)
    with pytest.raises(ValueError, match="copies of training images"):
        copy(inspector).calibrate(train ^ noise, refit=False)


def test_a_new_calibration_drops_the_tuned_threshold(inspector, good, plates):
    detector = copy(inspector).tune(plates(300, 5, "stain"))
    detector.calibrate(lit(good[:20], 0.7), refit=False)
    assert detector.summary.tuning is None
    assert detector.is_ood(lit(good[20:], 0.7)).mean() < 0.25


def test_a_loaded_detector_chooses_anew_what_the_first_fit_chose(inspector, tmp_path):
    inspector.save(tmp_path / "model")
    loaded = Detector.load(tmp_path / "model", device="cpu")
    assert (loaded.size, loaded.evidence, loaded.methods, loaded.backbone) == (None,) * 4
    assert "content" in loaded.fit(example.clothes()[0][:200], epochs=1).calibration.scores


def test_the_scorer_exports_with_any_batch_size(inspector, good):
    scorer, images = inspector.scorer(), torch.from_numpy(good[:5]).permute(0, 3, 1, 2)
    dynamic = ({0: torch.export.Dim.DYNAMIC},)
    exported = torch.export.export(scorer, (images[:3],), dynamic_shapes=dynamic).module()
    assert np.allclose(exported(images), scorer(images), atol=1e-2)
