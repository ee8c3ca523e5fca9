import pytest
import torch
from torch.nn.functional import interpolate

from avoid_ext.features.resampling import resized_along


@pytest.mark.parametrize("axis", [2, 3])
@pytest.mark.parametrize(("before", "after"), [(1, 14), (3, 16), (37, 28), (45, 98), (1100, 1092)])
def test_equals_torchs_bicubic(axis, before, after):
    images = 255 * torch.rand(2, 3, before, 5).movedim(2, axis)
    wanted = interpolate(images, (after, 5) if axis == 2 else (5, after), mode="bicubic")
    torch.testing.assert_close(resized_along(images, axis, after), wanted, rtol=0, atol=1e-3)
