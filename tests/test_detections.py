"""`Detector.detect`, and that every other call gives a part of its answer."""

import pickle

import numpy as np
import pytest
import torch
from PIL import Image

from avoid_ext import Detector
from avoid_ext.detection.regions import boxes_of


@pytest.fixture(scope="module")
def local(clothes):
    return Detector(device="cpu", evidence="spot", methods=()).fit(clothes[0][:1000], epochs=15)


@pytest.fixture
def spotted(clothes):
    images = clothes[1][:40].clone()
    images[20:, :, 2:7, :5] = torch.randint(256, (20, 1, 5, 5))
    return images


@pytest.mark.parametrize("method", ["joint", "avoid"])
def test_the_other_calls_are_parts_of_it(detector, spotted, method):
    found, explanation = detector.detect(spotted, 0.1, method), detector.explain(spotted)
    assert found.names == list(map(str, range(40)))
    np.testing.assert_equal(
        [found.scores, found.p_values, found.is_ood],
        [
            detector.score_samples(spotted, method),
            detector.p_values(spotted, method),
            detector.is_ood(spotted, 0.1, method),
        ],
    )
    np.testing.assert_equal(
        [found.evidence, found.surprises, found.reasons, np.stack(found.maps)],
        [explanation.p_values, explanation.surprises, explanation.reasons, explanation.maps],
    )


def test_only_flagged_images_have_masks_and_they_lie_on_the_spot(local, spotted):
    found = local.detect(spotted)
    masks = np.stack(found.masks)
    assert not masks[~found.is_ood].any()
    assert masks[20:, 4, 2].mean() > 0.8
    assert masks[20:, 12:].mean() < 0.02
    assert list(map(bool, found.boxes)) == masks.any((1, 2)).tolist()


def test_maps_have_each_images_own_size(local, spotted, tmp_path):
    sizes = [(28, 28), (56, 140), (90, 30)]
    for index, (height, width) in enumerate(sizes):
        picture = Image.fromarray(spotted[30, 0].numpy())
        picture.resize((width, height), Image.Resampling.NEAREST).save(tmp_path / f"{index}.png")
    found = pickle.loads(pickle.dumps(local.detect(tmp_path)))
    assert found.names == sorted(map(str, tmp_path.iterdir()))
    assert [x.shape for x in found.maps] == [x.shape for x in found.masks] == sizes
    left, top, right, bottom = found.boxes[1][0]
    assert (left < 5 * 2 < right, top < 2 * 4 < bottom) == (True, True)


def test_boxes_are_pillows():
    mask = np.zeros((6, 9), bool)
    mask[0, 0] = mask[2:4, 5:8] = mask[4, 8] = True
    assert boxes_of(mask) == [(5, 2, 9, 5), (0, 0, 1, 1)]


def test_without_explain_it_says_what_is_missing(detector, spotted):
    with pytest.raises(ValueError, match="explain=False"):
        detector.detect(spotted, explain=False).reasons  # noqa: B018


def test_no_images(detector):
    found = detector.detect([])
    assert (len(found), found.reasons, list(found.masks)) == (0, [], [])
