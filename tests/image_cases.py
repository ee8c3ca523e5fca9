"""Inputs and checks for the ops that take only images, shared by their CPU and CUDA tests."""

import torch

from avoid_kernels import reference


def pictures(height, width, channels=1, *, only=None):
    """Noise, a smooth picture, and the degenerate cases that real data holds; or `only` some."""
    shape = (channels, height, width)
    noise = torch.randint(256, shape)
    smooth = torch.randn(shape).cumsum(1).cumsum(2)
    outer = torch.randint(16, (channels, height, 1)) * torch.randint(16, (channels, 1, width))
    framed = torch.zeros(shape)
    framed[:, height // 3 : -height // 3, width // 3 :] = 200
    nearly_white = 255 - (torch.rand(shape) < 0.01).int()
    kinds = {
        "noise": noise,
        "smooth": 128 + 127 * smooth / smooth.abs().max(),
        "rank one": outer,
        "framed": framed,
        "nearly white": nearly_white,
        "repeated rows": noise[:, torch.arange(height) % 3],
        "sparse": noise * (torch.rand(shape) < 0.02),
        "diagonal": torch.eye(height, width).expand(shape) * 255,
        **{f"all {level}": torch.full(shape, level) for level in (0, 1, 77, 255)},
    }
    return torch.stack([kinds[name].byte() for name in only or kinds])


def assert_singular_values(values, want):
    assert (values.shape, values.dtype) == (want.shape, torch.float32)
    assert ((values - want).abs() <= 1e-5 * want[..., :1]).all()
    assert (values.diff() <= 0).all()


def assert_ranks(ranks, errors, tolerance):
    """Exact, unless one of the float64 `errors` is within 0.001 grey levels of the tolerance."""
    assert ranks.dtype == torch.int64
    assert (ranks >= 1 + (errors > tolerance + 0.001).sum(1)).all()
    assert (ranks <= 1 + (errors[:, :-1] > tolerance - 0.001).sum(1)).all()


def assert_statistics(statistics, images):
    want = reference.image_statistics(images)
    assert statistics.dtype == torch.float32
    torch.testing.assert_close(statistics.cpu().double(), want, rtol=1e-4, atol=1e-3)
