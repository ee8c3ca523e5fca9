"""Images for the ops that take nothing else, shared by the tests of their CPU and CUDA kernels."""

import torch

from avoid_kernels import twins


def pictures(height, width, channels=1):
    """Noise, a smooth picture, and the degenerate cases that real data holds."""
    shape = (channels, height, width)
    noise = torch.randint(256, shape)
    smooth = torch.randn(shape).cumsum(1).cumsum(2)
    outer = torch.randint(16, (channels, height, 1)) * torch.randint(16, (channels, 1, width))
    framed = torch.zeros(shape)
    framed[:, height // 3 : -height // 3, width // 3 :] = 200
    nearly_white = 255 - (torch.rand(shape) < 0.01).int()
    kinds = [
        noise,
        128 + 127 * smooth / smooth.abs().max(),
        outer,
        framed,
        nearly_white,
        noise[:, torch.arange(height) % 3],
        noise * (torch.rand(shape) < 0.02),
        torch.eye(height, width).expand(shape) * 255,
        *(torch.full(shape, level) for level in (0, 1, 77, 255)),
    ]
    return torch.stack([kind.byte() for kind in kinds])


def assert_statistics(statistics, images):
    want = twins.image_statistics(images)
    assert statistics.dtype == torch.float32
    torch.testing.assert_close(statistics.cpu().double(), want, rtol=1e-4, atol=1e-3)
