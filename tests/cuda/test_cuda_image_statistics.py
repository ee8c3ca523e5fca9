import pytest
import torch

from image_cases import assert_statistics, pictures


@pytest.mark.parametrize(
    ("shape", "count"),
    [((8, 8), 12), ((9, 13, 3), 5), ((32, 32), 4), ((21, 70), 2), ((256, 9), 1), ((8, 256), 1)],
)
def test_equals_float64(kernels, shape, count):
    images = pictures(*shape)[:count]
    assert_statistics(kernels.image_statistics(images), images)


@pytest.mark.parametrize("shape", [(33, 31), (64, 65), (71, 43, 3), (256, 256)])
def test_sums_across_tiles(kernels, shape):
    images = pictures(*shape, only=["noise", "framed", "nearly white"])
    assert_statistics(kernels.image_statistics(images), images)


def test_the_largest_residuals_with_no_variance(kernels):
    """A chessboard's sums of squares are the largest, and its variance of residuals is zero."""
    board = (torch.arange(256)[:, None] + torch.arange(256)) % 2 * 255
    images = torch.stack([board, torch.full_like(board, 255)]).byte()[:, None]
    assert_statistics(kernels.image_statistics(images), images)


def test_result_depends_on_neither_the_batch_nor_the_strides(kernels):
    images = pictures(9, 20)[:5, :, :, ::2]
    alone = kernels.image_statistics(images[4:].contiguous())
    assert torch.equal(kernels.image_statistics(images)[4:], alone)
    assert kernels.image_statistics(images[:0]).shape == (0, alone.shape[1])
