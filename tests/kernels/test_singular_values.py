import random

import pytest
import torch

from avoid_kernels import rank_search, reference, singular_values
from image_cases import assert_ranks, assert_singular_values, pictures


def check(images, device):
    want = reference.singular_values(images)
    assert_singular_values(singular_values(images.to(device)).cpu(), want)

    errors = reference.rank_errors(want, images[0, 0].numel())
    # Just outside the promised margin of real errors, as well as round numbers.
    close = errors[:5, errors.shape[1] // 2]
    for tolerance in [0, 0.0011, 0.5, 4, 30, 1e9, *(close + 0.0011), *(close - 0.0011).abs()]:
        assert_ranks(rank_search(images.to(device), float(tolerance)).cpu(), errors, tolerance)


@pytest.mark.parametrize(
    "shape", [(1, 1), (1, 256), (256, 1), (2, 2), (28, 28), (32, 32, 3), (5, 256), (256, 256)]
)
def test_equals_float64_at_the_limits(device, shape):
    check(pictures(*shape), device)


def test_equals_float64_on_random_shapes(device):
    draw = random.Random(0)
    for _ in range(20):
        check(pictures(draw.randint(1, 90), draw.randint(1, 90), draw.randint(1, 4)), device)


def test_colour_differences(device):
    images = pictures(20, 31, 2).short()
    check(images[:, :1] - images[:, 1:], device)


def test_whole_int16_range(device):
    images = torch.randint(-(2**15), 2**15, (2, 1, 40, 50)).short()
    want = reference.singular_values(images)
    assert (singular_values(images.to(device)).cpu() - want).abs().max() <= 1e-5 * want.max()


def test_rank_is_that_of_the_truncated_reconstruction(device):
    images = pictures(12, 16, 3)[:2]
    left, values, right = torch.linalg.svd(images.double(), full_matrices=False)
    rebuilt = left[..., :7] @ values[..., :7].diag_embed() @ right[..., :7, :]
    for image, error in zip(
        images, (rebuilt - images).square().mean((1, 2, 3)).sqrt(), strict=True
    ):
        for margin, rank in [(0.01, 7), (-0.01, 8)]:
            assert rank_search(image[None].to(device), float(error + margin)) == rank
            assert reference.rank_search(image[None], float(error + margin)) == rank


def test_sliced_tensors(device):
    images = pictures(24, 30, 3).to(device)
    for cut in [
        images[::2, 1:, 3:20, ::3],
        images.transpose(2, 3),
        images.contiguous(memory_format=torch.channels_last),
        images[:, :, :1].expand(-1, -1, 9, -1),
    ]:
        assert torch.equal(singular_values(cut), singular_values(cut.contiguous()))


def test_empty_batch(device):
    images = torch.zeros(0, 3, 8, 12, dtype=torch.uint8, device=device)
    assert singular_values(images).shape == (0, 3, 8)
    assert rank_search(images, 1.0).shape == (0,)


def test_opcheck():
    images = pictures(9, 12, 3)
    torch.library.opcheck(torch.ops.avoid_ext.singular_values, (images,))
    torch.library.opcheck(torch.ops.avoid_ext.rank_search, (images, 2.0))


@pytest.mark.parametrize(
    ("shape", "dtype", "tolerance", "message"),
    [
        ((1, 1, 8, 8), torch.float32, 1, "uint8 or int16.*Float"),
        ((1, 8, 8), torch.uint8, 1, r"\[B, C, H, W\], got Byte\[1, 8, 8\]"),
        ((1, 1, 8, 257), torch.uint8, 1, "from 1 to 256.*257"),
        ((1, 1, 0, 8), torch.uint8, 1, "from 1 to 256"),
        ((1, 0, 8, 8), torch.uint8, 1, "no channels"),
        ((1, 1, 8, 8), torch.uint8, -1, "zero or more, got -1"),
        ((1, 1, 8, 8), torch.uint8, torch.nan, "zero or more, got nan"),
    ],
)
def test_bad_arguments(device, shape, dtype, tolerance, message):
    with pytest.raises(ValueError, match=message):
        torch.ops.avoid_ext.rank_search(torch.zeros(shape, dtype=dtype, device=device), tolerance)
