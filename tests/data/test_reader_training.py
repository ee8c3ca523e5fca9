"""Choosing the model's size, channels and window from a training set."""

import numpy as np
import pytest
from PIL import Image

from avoid_ext.data import Preprocessing, read_images, read_training

COLOUR = np.random.default_rng(4).integers(0, 256, (4, 20, 24, 3), dtype=np.uint8)
GREY_AS_RGB = COLOUR[..., :1].repeat(3, axis=3)


@pytest.mark.parametrize(
    ("shapes", "expected"),
    [
        ([(28, 28)], (28, 28)),
        ([(10, 40), (20, 30), (900, 50)], (20, 40)),
        ([(300, 400)], (48, 64)),
        ([(10, 1000)], (8, 64)),
        ([(2, 3)], (8, 8)),
    ],
)
def test_default_size(shapes, expected):
    training = read_training([np.zeros(shape, np.uint8) for shape in shapes])
    assert training.pixels.shape == (len(shapes), 1, *expected)
    assert training.preprocessing == Preprocessing(1, *expected, depths=("8-bit",), reduces=True)


@pytest.mark.parametrize("size", [7, 257, (8, 300), (8, 8, 8), 32.5, "32"])
def test_bad_size(size):
    with pytest.raises(ValueError, match="size must be"):
        read_training(COLOUR, size)


@pytest.mark.parametrize("size", [None, np.int64(8), (9, 30)])
@pytest.mark.parametrize(
    ("images", "channels"),
    [
        (COLOUR, 3),
        (GREY_AS_RGB, 1),
        (np.concatenate([GREY_AS_RGB, COLOUR[:1]]), 3),
        ([COLOUR[0, :, :, 0], GREY_AS_RGB[1], COLOUR[2], COLOUR[3, :, :, 0]], 3),
    ],
)
def test_channels_and_agreement_with_scoring(images, channels, size):
    training = read_training(images, size)
    assert training.preprocessing.channels == channels
    assert np.array_equal(training.pixels, read_images(images, training.preprocessing))


@pytest.mark.parametrize("size", [None, 8])
def test_lossy_grey_webp_is_grey(tmp_path, size):
    Image.fromarray(COLOUR[0, :, :, 0]).save(tmp_path / "a.webp")
    training = read_training(tmp_path, size)
    assert training.preprocessing.channels == 1
    assert np.array_equal(training.pixels, read_images(tmp_path, training.preprocessing))


def test_ready_arrays_are_views():
    for images in (COLOUR, GREY_AS_RGB):
        assert np.shares_memory(read_training(images).pixels, images)


@pytest.mark.parametrize("container", ["array", "folder", "iterator"])
def test_window_has_headroom_and_saturates_beyond_it(tmp_path, container):
    images = np.full((3, 8, 8), 1400, np.uint16)
    images[0, :4], images[2, :4] = 1000, 1800
    for index, image in enumerate(images):
        Image.fromarray(image).save(tmp_path / f"{index}.png")
    source = {"array": images, "folder": tmp_path, "iterator": iter(images)}[container]
    training = read_training(source, 8)
    assert training.preprocessing.window == (900, 1900)
    assert training.pixels[:, 0, 0, 0].tolist() == [25, 127, 230]
    probe = np.array([[0, 900, 950, 1000, 1800, 1850, 1900, 65535]] * 8, np.uint16)
    row = read_images(probe, training.preprocessing)[0, 0, 0]
    assert row.tolist() == [0, 0, 12, 25, 230, 242, 255, 255]


@pytest.mark.parametrize(
    ("level", "window"), [(0, (0, 255)), (1000, (872, 1128)), (65535, (65280, 65535))]
)
def test_constant_16_bit_images_get_a_usable_window(level, window):
    assert read_training(np.full((2, 8, 8), level, np.uint16)).preprocessing.window == window


def test_many_bad_images_are_counted_on_one_line():
    with pytest.raises(ValueError, match=r"^cannot read 25 images: image 0: .*NaN.*and 15 more$"):
        read_training(iter(np.full((25, 8, 8), np.nan)), 8)


@pytest.mark.parametrize("empty", [[], COLOUR[:0]])
def test_nothing_to_train_on(empty):
    with pytest.raises(ValueError, match="there are no images"):
        read_training(empty)
