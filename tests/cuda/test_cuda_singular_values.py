import pytest
import torch

from avoid_kernels import reference
from image_cases import assert_ranks, assert_singular_values, pictures

# The emulator is slow on large matrices, so those get only full rank and the largest norms.
HARDEST = ["noise", "nearly white", "all 255"]


def check(kernels, images):
    want, values = reference.singular_values(images), kernels.singular_values(images)
    assert_singular_values(values, want)
    # What the promise about ranks rests on, at every tolerance at once.
    pixels = images[0, 0].numel()
    errors = reference.rank_errors(values.double(), pixels) - reference.rank_errors(want, pixels)
    assert errors.abs().max() <= 0.001


@pytest.mark.parametrize(
    "shape",
    [(1, 1), (2, 2), (1, 256), (255, 3), (7, 5, 3), (28, 28), (32, 32), (33, 31), (34, 65)],
)
def test_equals_float64(kernels, shape):
    check(kernels, pictures(*shape))


@pytest.mark.parametrize("shape", [(120, 120), (61, 255), (131, 121)])
def test_either_side_of_the_shared_memory_limit(kernels, shape):
    check(kernels, pictures(*shape, only=[*HARDEST, "all 0"]))


def test_largest_size(kernels):
    check(kernels, pictures(256, 256, only=HARDEST))


def test_colour_differences(kernels):
    images = pictures(10, 13, 2).short()
    check(kernels, images[:, :1] - images[:, 1:])


@pytest.mark.parametrize("tolerance", [0, 0.5, 20, 1e9])
def test_ranks_of_more_images_than_threads(kernels, tolerance):
    images = pictures(3, 4, 2).repeat(9, 1, 1, 1)
    errors = reference.rank_errors(reference.singular_values(images), 12)
    assert_ranks(kernels.rank_search(images, tolerance), errors, tolerance)


def test_sliced_tensors(kernels):
    images = pictures(9, 14, 3)[::3]
    for cut in [
        images[:, 1:, 2:8, ::3],
        images.transpose(2, 3),
        images.contiguous(memory_format=torch.channels_last),
        images[:, :, :1].expand(-1, -1, 5, -1),
    ]:
        check(kernels, cut)


@pytest.mark.parametrize("axis", range(4))
def test_offsets_beyond_32_bits(kernels, far_apart, axis):
    check(kernels, far_apart(pictures(3, 4, 3)[:3], axis))


def test_empty_batch(kernels):
    images = torch.zeros(0, 3, 8, 12, dtype=torch.uint8)
    assert kernels.singular_values(images).shape == (0, 3, 8)
    assert kernels.rank_search(images, 1.0).shape == (0,)


def test_result_does_not_depend_on_the_batch(kernels):
    images = pictures(9, 12)
    assert torch.equal(kernels.singular_values(images)[1:2], kernels.singular_values(images[1:2]))
