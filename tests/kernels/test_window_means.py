import pytest
import torch

from avoid_kernels import reference, window_means
from fused_cases import assert_near


@pytest.mark.parametrize(("size", "window"), [((5, 5), 5), ((9, 37), 1), ((33, 20), 4)])
def test_equals_float64(cpu, size, window):
    maps = torch.randn(3, *size[::-1]).mT - 9
    pairs = zip(
        window_means(maps, window), reference.window_means(maps.double(), window), strict=True
    )
    for pair in pairs:
        assert_near(*pair)


def test_nan_stays_in_its_map(cpu):
    maps = torch.zeros(2, 8, 8)
    maps[0, 3, 3] = torch.nan
    assert window_means(maps, 3)[1].isnan().tolist() == [[True, True], [False, False]]


def test_arguments():
    torch.library.opcheck(torch.ops.avoid_ext.window_means, (torch.randn(2, 6, 7), 3))
    with pytest.raises(ValueError, match="a window of 7 does not suit"):
        window_means(torch.zeros(1, 6, 7), 7)
