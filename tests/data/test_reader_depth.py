"""Images of more than 8 bits, and pictures in the alpha channel: no conversion blinds a model."""

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image

from avoid_ext.data import Preprocessing, read_images, read_training

RANDOM = np.random.default_rng(5)
COLOUR = RANDOM.integers(0, 256, (6, 20, 24, 3), dtype=np.uint8)
GREY = COLOUR[0, :, :, 0]


def assert_same_picture(pixels, expected):
    assert np.corrcoef(np.ravel(pixels), np.ravel(expected))[0, 1] > 0.999
    assert np.ptp(pixels) > 190


@pytest.mark.parametrize(
    ("place", "level"),
    [(np.s_[0, 0, 0], 65535), (np.s_[:, 3, 4], 65535), (np.s_[:, :, 7], 0), (np.s_[5], 65535)],
    ids=["one pixel", "a pixel in each image", "a dead column", "a white frame"],
)
def test_a_sensors_faults_do_not_widen_the_window(place, level):
    images = np.random.default_rng(0).integers(9000, 10000, (50, 32, 32), dtype=np.uint16)
    clean = read_training(images).preprocessing.window
    images[place] = level
    assert read_training(images).preprocessing.window == pytest.approx(clean, abs=3)


def test_a_small_object_on_a_plain_background_keeps_its_shading():
    images = np.zeros((50, 32, 32), np.uint16)
    images[:, :4, :4] = np.random.default_rng(0).integers(20000, 40000, (50, 4, 4))
    assert len(np.unique(read_training(images).pixels)) > 100


@pytest.mark.parametrize("bits", [10, 12, 16])
def test_deep_colour_and_its_grey_frames_share_the_window(tmp_path, bits):
    images = COLOUR.astype(np.uint16) << bits - 8
    images[0] = images[0, ..., :1]
    for index, image in enumerate([images[0, ..., 0].copy(), *images[1:]]):
        (tmp_path / f"{index}.png").write_bytes(imagecodecs.png_encode(image))
    training = read_training(tmp_path)
    assert_same_picture(training.pixels, images.transpose(0, 3, 1, 2))
    assert np.array_equal(read_images(images, training.preprocessing), training.pixels)


@pytest.mark.parametrize(
    ("dtype", "scale", "offset"),
    [("i1", 1, -128), ("i2", 8, -1000), (">u2", 257, 0), ("u4", 1e5, 0), (">f4", 3.5, 400)],
)
def test_signed_and_float_files_take_the_window(tmp_path, dtype, scale, offset):
    values = (GREY.astype(float) * scale + offset).astype(dtype)
    tifffile.imwrite(tmp_path / "a.tif", values, bigtiff=True, compression="zlib")
    training = read_training(tmp_path)
    assert_same_picture(training.pixels, GREY)
    assert np.array_equal(read_images(tmp_path, training.preprocessing), training.pixels)


def test_a_file_of_the_other_depth_is_refused(tmp_path):
    shallow, deep, signed = (tmp_path / name for name in ("8.png", "12.png", "signed.tif"))
    Image.fromarray(GREY).save(shallow)
    Image.fromarray(GREY.astype(np.uint16) * 16).save(deep)
    tifffile.imwrite(signed, GREY.astype(np.int16) - 1000)
    for fitted, given in [(shallow, deep), (shallow, signed), (deep, shallow)]:
        with pytest.raises(ValueError, match="fitted to"):
            read_images(given, read_training(fitted).preprocessing)


def test_transparent_corners_change_no_picture():
    image = np.zeros((20, 24, 2), np.uint8)
    image[5:15, 5:15, 0], image[2:, :, 1] = GREY[5:15, 5:15], 255
    assert np.array_equal(read_images(image, Preprocessing(1, 20, 24))[0, 0], image[..., 0])


@pytest.mark.parametrize("ink", [0, 255])
@pytest.mark.parametrize("mode", ["LA", "RGBA"])
def test_a_picture_in_the_alpha_channel_is_shown(tmp_path, mode, ink):
    image = Image.new("L", (24, 20), ink).convert(mode)
    image.putalpha(Image.fromarray(GREY))
    image.save(tmp_path / "a.png")
    for source in (tmp_path, image, np.asarray(image)):
        pixels = read_images(source, Preprocessing(1, 20, 24))
        assert np.array_equal(pixels[0, 0], GREY if ink else ~GREY)
