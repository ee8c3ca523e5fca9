"""The range in which a measurement is no evidence at all."""

from typing import Self

import torch
from torch import Tensor

from ...models.component import Component

COVERAGE = 0.99  # of new normal images, if they are Gaussian, before the margin is added
DIRT = 0.01  # of the training images at each end do not widen the range


class NormalRange(Component, type_name="normal_range"):
    """[B, F] -> [B, 2 F]: how far each feature is below its range, and then how far above."""

    lowest: Tensor  # [F]
    highest: Tensor  # [F]

    @classmethod
    def fit(cls, features: Tensor, independent: int, margins: Tensor | float) -> Self:
        """The range seen, or Student's prediction interval where that is wider, plus `margins`.

        Only so many of the rows are `independent`, and the others are their copies.
        """
        from scipy.special import stdtrit

        ordered, count = features.sort(0).values, len(features)
        kept = ordered[int(DIRT * count) : count - int(DIRT * count)]
        quantile = stdtrit(independent - 1, (1 + COVERAGE) / 2)
        reach = quantile * (1 + 1 / independent) ** 0.5 * kept.std(0)
        return cls(
            lowest=kept[0].minimum(kept.mean(0) - reach) - margins,
            highest=kept[-1].maximum(kept.mean(0) + reach) + margins,
        )

    def widened(self, features: Tensor, margins: Tensor | float) -> Self:
        """So that it takes in those of the features that are beyond it, with their margins."""
        low, high = features.amin(0), features.amax(0)
        lowest, highest = self.lowest.cpu(), self.highest.cpu()
        return self.changed(
            lowest=torch.where(low < lowest, low - margins, lowest),
            highest=torch.where(high > highest, high + margins, highest),
        )

    def forward(self, features: Tensor) -> Tensor:
        return torch.cat([self.lowest - features, features - self.highest], dim=1).relu()
