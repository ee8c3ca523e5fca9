"""Everything that `joint` measures on an image, before any comparison with normal ones."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from avoid_kernels import statistics_sizes

from ... import ops
from ...models import encode, log_likelihood

WINDOW = 5  # pixels a side, for the likelihood of a spot
FINE_DETAIL = 3  # the part of `texture` that tells smooth from rough: green's fourth ring


class Description(NamedTuple):
    texture: Tensor  # [B, 11 C + 3], complexity scale by scale: the role that the rank plays in DEC
    outline: Tensor  # [B, 288]
    levels: Tensor  # [B, 2 C], each plane's mean and contrast
    latent: Tensor  # [B, D], the posterior's mean
    cost: Tensor  # [B, 2], that of a pixel in the worst window, and in the whole image
    costs: Tensor  # [B, H, W], each pixel's negative log-likelihood at the posterior's mean


def describe(vae: nn.Module, images: Tensor) -> Description:
    """`images` is uint8 [B, C, H, W]."""
    latent, _ = encode(vae, images)
    costs = -log_likelihood(vae, latent, images, per_pixel=True)
    cost = torch.stack([_window_means(costs).amax((1, 2)), costs.mean((1, 2))], dim=1)
    cost = torch.asinh(cost / 0.02)  # like a logarithm, but a density's cost may be zero or less
    statistics = ops.image_statistics(images)
    texture, outline, levels = statistics.split_with_sizes(statistics_sizes(images.shape[1]), dim=1)
    return Description(texture, outline, levels, latent, cost, costs)


def local_costs(costs: Tensor) -> Tensor:
    """[B, H, W] -> the same, averaged over the window nearest to each pixel."""
    return functional.pad(_window_means(costs)[:, None], (WINDOW // 2,) * 4, "replicate")[:, 0]


def _window_means(costs: Tensor) -> Tensor:
    """One axis at a time, which is several times faster than pooling."""
    return costs.unfold(1, WINDOW, 1).mean(3).mT.contiguous().unfold(1, WINDOW, 1).mean(3).mT
