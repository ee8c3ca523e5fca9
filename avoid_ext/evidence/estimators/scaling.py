"""Puts measurements on the scale of normal images."""

from typing import Self

import torch
from torch import Tensor

from ...models.component import Component
from ...scorers.base import LARGEST

SMALLEST_SCALE = 0.01  # most features are logarithms, so this is a change of 1%
# The last stretch sets the slope of the tail. It stops short of the top few percent, which may be
# outliers among the training images.
QUANTILES = (0.0, 0.25, 0.5, 0.7, 0.95)


def standardise(features: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The median, a standard deviation that outliers do not move, and the z-scores."""
    levels = torch.tensor([0.16, 0.5, 0.84], dtype=torch.float64)
    low, centre, high = features.double().quantile(levels, dim=0)
    scale = ((high - low) / 2).clamp(min=SMALLEST_SCALE)
    return centre, scale, (features - centre) / scale


class Surprise(Component, type_name="surprise"):
    """[B, M] -> [B, M], -log of the share of normal images with a larger value, in nats.

    It is linear between the normal values' quantiles and beyond the last, so that far outliers stay
    ordered. Past `linear_range` it turns logarithmic, so that their rounding errors stay small.
    """

    starts: Tensor  # [S, 1, M], of each linear stretch
    ends: Tensor  # [S, 1, M]
    slopes: Tensor  # [S, 1, M]
    linear_range: float = 30.0

    @classmethod
    def fit(cls, values: Tensor, smallest_gap: float = SMALLEST_SCALE) -> Self:
        shares = torch.tensor(QUANTILES, dtype=torch.float64)
        knots = values.double().quantile(shares, dim=0, keepdim=True)
        gaps = knots.diff(dim=0).clamp(min=smallest_gap)
        starts = torch.cat([knots[:1], gaps[:-1]]).cumsum(0)
        ends = torch.cat([starts[1:], torch.full_like(starts[:1], LARGEST)])
        rises = -(1 - shares).log().diff()
        return cls(starts=starts, ends=ends, slopes=rises[:, None, None] / gaps)

    @classmethod
    def side_by_side(cls, parts: list[Self]) -> Self:
        """One estimator for the columns of all, which costs no more calls than each of them."""
        return cls(
            starts=torch.cat([part.starts for part in parts], 2),
            ends=torch.cat([part.ends for part in parts], 2),
            slopes=torch.cat([part.slopes for part in parts], 2),
            linear_range=parts[0].linear_range,
        )

    def forward(self, values: Tensor) -> Tensor:
        starts = self.starts
        total = ((values.clamp(starts, self.ends) - starts) * self.slopes).sum(0)
        return self.linear_range * torch.asinh(total / self.linear_range)


class MapScale(Component, type_name="map_scale"):
    """[B, H, W] -> the same, in standard deviations above the median at each place."""

    median: Tensor  # [H, W], or [1, 1] for the same at every place
    scale: Tensor  # []

    @classmethod
    def fit(cls, maps: Tensor, smallest_scale: float = SMALLEST_SCALE) -> Self:
        median = maps.median(0).values
        scale = (maps - median).square().mean((1, 2)).median().sqrt()
        return cls(median=median, scale=scale.clamp(min=smallest_scale))

    @classmethod
    def fit_anywhere(cls, maps: list[Tensor], smallest_scale: float) -> Self:
        """For maps of any sizes, with one median for all places."""
        median = torch.stack([one.median() for one in maps]).median()
        scale = torch.stack([(one - median).square().mean() for one in maps]).median().sqrt()
        return cls(median=median.view(1, 1), scale=scale.clamp(min=smallest_scale))

    def forward(self, maps: Tensor) -> Tensor:
        return (maps - self.median) / self.scale
