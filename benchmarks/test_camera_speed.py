"""Camera images through each interface, at sizes that nothing was tuned on."""

from functools import cache, partial

import numpy as np
import pytest
from PIL import Image

from avoid_ext import Detector, example

TRAIN = 64  # enough to fill the memory bank


def plates(first, count, size):
    pictures = (Image.fromarray(example.plate(first + index)[0]) for index in range(count))
    return [np.asarray(picture.resize(size, Image.Resampling.BICUBIC)) for picture in pictures]


@cache
def fitted(backbone, precision, device):
    detector = Detector(backbone=backbone, precision=precision, device=device)
    return detector.fit(plates(0, TRAIN, (640, 480)))


@pytest.mark.parametrize("size", [(640, 480), (4000, 3000)], ids=str)
@pytest.mark.parametrize(
    ("backbone", "precision", "count"),
    [(None, "float32", 40), ("auto", "float32", 8), ("auto", "bfloat16", 8)],
)
def test_wide_camera(alone, device, precisions, tmp_path, backbone, precision, count, size):
    if precision not in precisions:
        pytest.skip(f"this device has no {precision}")
    for index, pixels in enumerate(plates(100, count, size)):
        Image.fromarray(pixels).save(tmp_path / f"{index}.jpg", quality=92)
    job = partial(fitted(backbone, precision, device).detect, tmp_path)
    case = f"`detect`, {count} JPEGs of {size[0]}x{size[1]}, backbone {backbone}, {precision}"
    assert alone(case, job).is_ood.mean() < 0.5


@pytest.mark.parametrize("backbone", [None, "auto"])
def test_wide_camera_fit(alone, device, backbone):
    job = partial(Detector(backbone=backbone, device=device).fit, plates(0, TRAIN, (640, 480)))
    assert alone(f"`fit`, {TRAIN} of 640x480, backbone {backbone}", job, 1).summary.left_out > 50
