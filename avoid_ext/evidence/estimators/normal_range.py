"""The range in which a measurement is no evidence at all."""

from typing import Self

import torch
from torch import Tensor

from ...models.component import Component

COVERAGE = 0.99  # of new normal images, if they are Gaussian, before the margin is added
DIRT = 0.01  # of the training images at each end do not widen the range
STRAYS = 0.05  # at most so many of them, or one, may be left out for being beyond the fence
FENCE = 9.0  # median absolute deviations, which are six standard deviations of a Gaussian


class NormalRange(Component, type_name="normal_range"):
    """[B, F] -> [B, 2 F]: how far each feature is below the nearest box, and how far above."""

    lowest: Tensor  # [K, F]; the first box is the fitted one
    highest: Tensor  # [K, F]

    @classmethod
    def fit(
        cls, features: Tensor, independent: int, margins: Tensor | float
    ) -> tuple[Self, Tensor]:
        """The range seen, or Student's prediction interval where that is wider, plus `margins`.

        Only so many of the rows are `independent`, and the others are their copies. Also returns
        which rows are strays, such as one dark frame, that do not count as seen.
        """
        from scipy.special import stdtrit

        deviations = (features - features.median(0).values).abs()
        strays = (deviations > FENCE * deviations.median(0).values + margins).any(1)
        if strays.sum() > max(STRAYS, 1 / independent) * len(features) + 0.5:
            strays = torch.zeros_like(strays)
        ordered = features[~strays].sort(0).values
        kept = ordered[int(DIRT * len(ordered)) : len(ordered) - int(DIRT * len(ordered))]
        quantile = stdtrit(independent - 1, (1 + COVERAGE) / 2)
        reach = quantile * (1 + 1 / independent) ** 0.5 * kept.std(0)
        lowest = kept[0].minimum(kept.mean(0) - reach) - margins
        highest = kept[-1].maximum(kept.mean(0) + reach) + margins
        return cls(lowest=lowest[None], highest=highest[None]), strays

    def extended(self, features: Tensor, margins: Tensor | float) -> Self:
        """With a box for each row that is outside. What lies between the boxes stays unusual."""
        ranges = self.changed(lowest=self.lowest.cpu(), highest=self.highest.cpu())
        low, high = ranges.lowest[:1], ranges.highest[:1]
        for row in features.split(1):
            if ranges(row).any():
                inside = (low <= row) & (row <= high)
                ranges = ranges.changed(
                    lowest=torch.cat([ranges.lowest, low.where(inside, row - margins)]),
                    highest=torch.cat([ranges.highest, high.where(inside, row + margins)]),
                )
        return ranges

    def forward(self, features: Tensor) -> Tensor:
        rows = features[:, None]
        excess = torch.cat([self.lowest - rows, rows - self.highest], dim=2).relu()
        nearest = excess.amax(2, keepdim=True).argmin(1, keepdim=True)
        return excess.gather(1, nearest.expand(-1, -1, excess.shape[2]))[:, 0]
