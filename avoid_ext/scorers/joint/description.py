"""Everything that `joint` measures on an image, before any comparison with normal ones."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from ...models import encode, log_likelihood
from .outline import Outline
from .texture import Texture, colour_planes

WINDOW = 5  # pixels a side, for the likelihood of a spot


class Description(NamedTuple):
    texture: Tensor  # [B, 11 C + 3]
    outline: Tensor  # [B, 288]
    latent: Tensor  # [B, D], the posterior's mean
    tone: Tensor  # [B, 1 + 2 C]: the cost of a pixel, and each plane's mean and contrast
    spot: Tensor  # [B, 1], the cost of a pixel in the worst window
    costs: Tensor  # [B, H, W], each pixel's negative log-likelihood at the posterior's mean


class Describer(nn.Module):
    """uint8 [B, C, H, W] -> `Description`."""

    def __init__(self, vae: nn.Module, height: int, width: int) -> None:
        super().__init__()
        self.vae = vae
        self.texture = Texture(height, width)
        self.outline = Outline(height, width)

    def forward(self, images: Tensor) -> Description:
        latent, _ = encode(self.vae, images)
        costs = -log_likelihood(self.vae, latent, images, per_pixel=True)
        planes = colour_planes(images)
        brightness = planes.mean((2, 3), keepdim=True)
        contrast = (planes - brightness).square_().mean((2, 3)).sqrt()
        tone = [_logarithmic(costs.mean((1, 2))), brightness.flatten(1) / 64, contrast.log1p()]
        spot = _logarithmic(_window_means(costs).amax((1, 2)))
        return Description(
            self.texture(planes), self.outline(images), latent, torch.cat(tone, dim=1), spot, costs
        )


def local_costs(costs: Tensor) -> Tensor:
    """[B, H, W] -> the same, averaged over the window nearest to each pixel."""
    return functional.pad(_window_means(costs)[:, None], (WINDOW // 2,) * 4, "replicate")[:, 0]


def _window_means(costs: Tensor) -> Tensor:
    """Adds shifted copies, one axis at a time, which is several times faster than pooling."""
    for axis in (1, 2):
        shifts = costs.unfold(axis, WINDOW, 1).unbind(3)
        costs = sum(shifts[1:], shifts[0])
    return costs / WINDOW**2


def _logarithmic(cost: Tensor) -> Tensor:
    """[B] -> [B, 1]. Like a logarithm, but a density's cost may be zero or negative."""
    return torch.asinh(cost[:, None] / 0.02)
