"""Arrays and tensors: types, axis orders, and the conversion itself."""

import dataclasses
import json
import subprocess
import sys

import numpy as np
import pytest
import torch
from PIL import Image

from avoid_ext.data import Preprocessing, read_batches, read_images

COLOUR = np.random.default_rng(0).integers(0, 256, (5, 20, 24, 3), dtype=np.uint8)
NCHW = COLOUR.transpose(0, 3, 1, 2)
NATIVE = Preprocessing(3, 20, 24)
GREY = Preprocessing(1, 20, 24)

CONTAINERS = {
    "nhwc": lambda: COLOUR,
    "nchw": lambda: NCHW.copy(),
    "negative strides": lambda: COLOUR[::-1, :, ::-1].copy()[::-1, :, ::-1],
    "read-only": lambda: np.broadcast_to(NCHW.copy(), NCHW.shape),
    "fortran": lambda: np.asfortranarray(COLOUR),
    "alpha": lambda: np.concatenate([COLOUR, COLOUR[..., :1]], axis=3),
    "int64": lambda: COLOUR.astype(np.int64),
    "uint16": lambda: COLOUR.astype(np.uint16) * 257,
    "big-endian": lambda: (COLOUR.astype(np.uint16) * 257).astype(">u2"),
    "float64": lambda: COLOUR / 255,
    "float16": lambda: (COLOUR / 255).astype(np.float16),
    "tensor": lambda: torch.tensor(NCHW),
    "requires_grad": lambda: (torch.tensor(NCHW) / 255).requires_grad_(),
    "bfloat16": lambda: (torch.tensor(NCHW) / 255).bfloat16(),
    "list of hwc": lambda: list(COLOUR),
    "list of chw": lambda: list(torch.tensor(NCHW)),
    "list of batches": lambda: [COLOUR[:2], COLOUR[2:]],
    "list of pil": lambda: [Image.fromarray(image) for image in COLOUR],
    "pairs": lambda: [(image, 7) for image in COLOUR],
}


@pytest.mark.parametrize("name", CONTAINERS)
def test_every_container_gives_the_same_pixels(name):
    assert np.array_equal(read_images(CONTAINERS[name](), NATIVE), NCHW)
    for preprocessing in (Preprocessing(3, 9, 13), Preprocessing(1, 32, 16)):
        pixels = read_images(CONTAINERS[name](), preprocessing)
        assert pixels.is_contiguous()
        assert pixels.dtype == torch.uint8
        assert torch.equal(pixels, read_images(COLOUR, preprocessing))


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
def test_cuda_tensor():
    assert np.array_equal(read_images(torch.tensor(NCHW).cuda() / 255, NATIVE), NCHW)


@pytest.mark.parametrize("size", [(8, 8), (13, 24), (40, 31)])
def test_resize_is_antialiased_bilinear(size):
    expected = Image.fromarray(COLOUR[0]).resize(size[::-1], Image.Resampling.BILINEAR)
    pixels = read_images(COLOUR, Preprocessing(3, *size))[0].permute(1, 2, 0).numpy()
    assert np.abs(pixels.astype(int) - np.asarray(expected)).max() <= 1


def test_grey_is_pillows_luma():
    expected = [np.asarray(Image.fromarray(image).convert("L")) for image in COLOUR]
    assert np.array_equal(read_images(COLOUR, GREY)[:, 0], expected)


@pytest.mark.parametrize("channels", [1, 3])
def test_grey_saved_as_rgb_equals_grey(channels):
    preprocessing = Preprocessing(channels, 11, 9)
    as_rgb = read_images(COLOUR[..., :1].repeat(3, axis=3), preprocessing)
    assert torch.equal(as_rgb, read_images(COLOUR[..., 0], preprocessing))


def test_booleans_are_black_and_white():
    mask = COLOUR[..., 0] > 100
    assert np.array_equal(read_images(torch.tensor(mask), GREY)[:, 0], mask * 255)


def test_single_images():
    assert np.array_equal(read_images(COLOUR[0], NATIVE), NCHW[:1])
    assert np.array_equal(read_images(Image.fromarray(COLOUR[0]), NATIVE), NCHW[:1])
    assert np.array_equal(read_images(COLOUR[0, :, :, 0], GREY), NCHW[:1, :1])
    assert np.array_equal(read_images(NCHW.copy()[:1][::-1], NATIVE), NCHW[:1])


def test_three_planes_are_three_images_only_for_a_grey_model():
    assert np.array_equal(read_images(NCHW[0], GREY)[:, 0], NCHW[0])
    with pytest.raises(ValueError, match=r"ambiguous axis order.*images\[None\]"):
        read_images(NCHW[0], NATIVE)


def test_a_narrow_array_is_not_mistaken_for_channels():
    narrow = COLOUR[:, :, :3]
    assert torch.equal(read_images(narrow, NATIVE), read_images(list(narrow), NATIVE))


def test_ready_array_is_not_copied():
    array = NCHW.copy()
    batches = list(read_batches(array, NATIVE, batch_size=2))
    assert [list(batch.names) for batch in batches] == [["0", "1"], ["2", "3"], ["4"]]
    assert all(np.shares_memory(batch.pixels.numpy(), array) for batch in batches)


@pytest.mark.parametrize("empty", [COLOUR[:0], np.zeros((0, 9, 9)), np.array([]), []])
def test_empty_input_is_zero_images(empty):
    assert read_images(empty, NATIVE).shape == (0, 3, 20, 24)


@pytest.mark.parametrize(
    ("images", "message"),
    [
        (COLOUR / 127.5 - 1, "normalised"),
        (COLOUR.astype(np.float32), r"span 0 to 255, outside \[0, 1\]"),
        (np.full((2, 8, 8), np.nan), "image 0: pixels contain NaN"),
        (np.full((2, 8, 8), 256), "int64 pixels span 256"),
        (np.full((2, 8, 8), -1, np.int8), "int8 pixels span -1"),
        (np.zeros((2, 8, 8), complex), "complex128"),
        (np.zeros((2, 3, 8, 3)), "ambiguous axis order"),
        (np.zeros((2, 8, 8, 8)), "no axis of 1 to 4 channels"),
        (np.zeros(64), r"shape \(64,\) is not images"),
        (np.zeros((2, 0, 8)), "no pixels"),
        (np.broadcast_to(np.uint8(0), (1, 20000, 20000)), "limit of 175,000,000"),
    ],
)
def test_bad_arrays_name_the_cause(images, message):
    with pytest.raises(ValueError, match=message):
        read_images(images, NATIVE)


@pytest.mark.parametrize("images", [None, 3, {1, 2}, [[1, 2], [3, 4]]])
def test_wrong_kind_of_object(images):
    with pytest.raises(TypeError, match="expected a path"):
        read_images(images, NATIVE)


def test_one_bad_image_does_not_lose_its_neighbours():
    floats = COLOUR / 255
    floats[3, 0, 0, 0] = np.nan
    before = floats.copy()
    first, second = read_batches(floats, NATIVE, batch_size=3, strict=False)
    assert (first.errors, second.errors) == ({}, {0: "pixels contain NaN or infinity"})
    assert list(second.names) == ["3", "4"]
    assert np.array_equal(torch.cat([first.pixels, second.pixels]), NCHW[[0, 1, 2, 4]])
    assert np.array_equal(floats, before, equal_nan=True)


def test_preprocessing_survives_json():
    preprocessing = Preprocessing(1, 8, 256, (200, 800))
    stored = json.loads(json.dumps(dataclasses.asdict(preprocessing)))
    assert Preprocessing(**stored) == preprocessing


@pytest.mark.parametrize("fields", [(2, 8, 8), (1, 7, 8), (1, 8, 10**8), (1, 8, 8, (5, 5))])
def test_preprocessing_is_checked(fields):
    with pytest.raises(ValueError, match="got"):
        Preprocessing(*fields)


def test_arrays_need_no_image_library():
    script = (
        "import sys, numpy, avoid_ext.data as data;"
        "data.read_training(numpy.zeros((2, 9, 9)), 8);"
        "assert not {'PIL', 'torchvision'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
