import math
import random

import pytest
import torch
from scipy.fft import idctn

from avoid_kernels import image_statistics, statistics_sizes
from image_cases import assert_statistics, pictures


def check(images, device):
    assert_statistics(image_statistics(images.to(device)), images)


@pytest.mark.parametrize("shape", [(8, 8), (28, 28), (32, 32, 3), (8, 256), (256, 9), (256, 256)])
def test_equals_float64_at_the_limits(device, shape):
    check(pictures(*shape), device)


def test_equals_float64_on_random_shapes(device):
    draw = random.Random(0)
    for _ in range(20):
        check(pictures(draw.randint(8, 90), draw.randint(8, 90), draw.choice([1, 3])), device)


@pytest.mark.parametrize(("radius", "ring"), [(2, 0), (5, 1), (12, 2), (20, 3), (28, 4), (35, 5)])
def test_a_frequency_shows_in_its_ring(device, radius, ring):
    near = (torch.arange(32.0).hypot(torch.arange(32.0)[:, None]) - radius).abs() < 2
    waves = torch.from_numpy(idctn((torch.randn(32, 32) * near).numpy()))
    images = (128 + 100 * waves / waves.abs().max()).round().byte()[None, None]
    assert image_statistics(images.to(device))[0, :6].argmax() == ring


def test_stripes_show_in_their_orientation_and_levels(device):
    stripes = torch.tensor([28, 28, 228, 228]).byte().repeat(1, 1, 32, 8)
    statistics = image_statistics(torch.cat([stripes, stripes.mT]).to(device))
    _, outline, levels = statistics.split(statistics_sizes(1), dim=1)
    assert outline.reshape(2, 8, 36).sum(2).argmax(1).tolist() == [0, 4]
    assert levels[0].tolist() == pytest.approx([2, math.log(101)])


def test_sliced_tensors_and_the_batch_change_nothing(device):
    images = pictures(24, 30, 3).to(device)
    assert torch.equal(image_statistics(images)[3:4], image_statistics(images[3:4]))
    for cut in [images[::2, 1:2, 3:20, ::3], images.contiguous(memory_format=torch.channels_last)]:
        assert torch.equal(image_statistics(cut), image_statistics(cut.contiguous()))
    assert image_statistics(images[:0]).shape == (0, sum(statistics_sizes(3)))


def test_opcheck():
    torch.library.opcheck(torch.ops.avoid_ext.image_statistics, (pictures(9, 12, 3),))


@pytest.mark.parametrize(
    ("shape", "dtype", "message"),
    [
        ((1, 1, 8, 8), torch.float32, "uint8.*Float"),
        ((1, 2, 8, 8), torch.uint8, r"\[B, 1 or 3, H, W\], got Byte\[1, 2, 8, 8\]"),
        ((1, 1, 7, 8), torch.uint8, "from 8 to 256"),
        ((1, 1, 8, 257), torch.uint8, "from 8 to 256.*257"),
    ],
)
def test_bad_arguments(device, shape, dtype, message):
    with pytest.raises(ValueError, match=message):
        torch.ops.avoid_ext.image_statistics(torch.zeros(shape, dtype=dtype, device=device))
