"""Small fitted functions that compare measurements with those of normal images.

Each is a few tensors, named by its annotations. `avoid_ext.training.estimators` fits them.
"""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional


class Estimator(nn.Module):
    def __init__(self, **tensors: Tensor) -> None:
        super().__init__()
        for name in type(self).__annotations__:
            self.register_buffer(name, tensors[name].float().contiguous())


class Mixture(Estimator):
    """[B, F] -> [B], the negative log-density of a Gaussian mixture, less a constant."""

    means: Tensor  # [K, F]
    whiteners: Tensor  # [K, F, F]
    log_heights: Tensor  # [K]; zero for a lone Gaussian, which leaves half a squared distance

    def forward(self, features: Tensor) -> Tensor:
        distances = ((features - self.means[:, None]) @ self.whiteners).square().sum(2)
        return -torch.logsumexp(self.log_heights[:, None] - 0.5 * distances, dim=0)


NEAREST = 5


class Neighbours(Estimator):
    """[B, F] -> [B], the log of the mean distance to the nearest normal images, by direction."""

    centre: Tensor  # [F]
    projection: Tensor  # [F, P]
    bank: Tensor  # [N, P], unit vectors

    def forward(self, features: Tensor) -> Tensor:
        directions = functional.normalize((features - self.centre) @ self.projection)
        cosines = functional.linear(directions, self.bank).topk(NEAREST).values
        return (2.0001 - 2 * cosines).sqrt().mean(1).log()  # the root is steep at zero


FARTHEST = 3.0  # spreads; a linear fit says nothing about textures beyond those it has seen


class Expectation(Estimator):
    """Texture [B, F] -> [B, M], the measurements that a normal image of that texture would have.

    This is the paper's insight, that complexity confounds the likelihood, with the correction
    learned rather than set by hand.
    """

    centre: Tensor  # [F]
    spread: Tensor  # [F]
    weight: Tensor  # [M, F]
    bias: Tensor  # [M]

    def standardise(self, texture: Tensor) -> Tensor:
        return ((texture - self.centre) / self.spread).clamp(-FARTHEST, FARTHEST)

    def forward(self, texture: Tensor) -> Tensor:
        return functional.linear(self.standardise(texture), self.weight, self.bias)


# The last stretch sets the slope of the tail. It stops short of the top few percent, which may be
# outliers among the training images.
QUANTILES = (0.0, 0.25, 0.5, 0.7, 0.95)
LINEAR_SURPRISE = 30.0


class Surprise(Estimator):
    """[B, M] -> [B, M], -log of the share of normal images with a larger value, in nats.

    Linear between the normal values' quantiles and beyond the last, so that far outliers stay
    ordered; then logarithmic, so that their rounding errors stay small.
    """

    knots: Tensor  # [len(QUANTILES), M]

    def forward(self, values: Tensor) -> Tensor:
        total = torch.zeros_like(values)
        for index in range(1, len(QUANTILES)):
            low, high = self.knots[index - 1], self.knots[index]
            part = ((values - low) / (high - low)).clamp(
                0, 1 if index + 1 < len(QUANTILES) else None
            )
            total += part * math.log((1 - QUANTILES[index - 1]) / (1 - QUANTILES[index]))
        return LINEAR_SURPRISE * torch.asinh(total / LINEAR_SURPRISE)


class CostMap(Estimator):
    """[B, H, W] -> the same, in spreads above the usual cost at each place."""

    usual: Tensor  # [H, W]
    spread: Tensor  # []

    def forward(self, costs: Tensor) -> Tensor:
        return (costs - self.usual) / self.spread
