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


def test_result_depends_on_neither_the_batch_nor_the_strides(kernels):
    images = pictures(9, 20)[:5, :, :, ::2]
    alone = kernels.image_statistics(images[4:].contiguous())
    assert torch.equal(kernels.image_statistics(images)[4:], alone)
    assert kernels.image_statistics(images[:0]).shape == (0, alone.shape[1])
