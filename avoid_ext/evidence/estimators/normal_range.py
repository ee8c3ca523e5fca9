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
    def fit(cls, features: Tensor, margins: Tensor | float) -> Self:
        """The range seen, or Student's prediction interval where that is wider, plus `margins`."""
        from scipy.special import stdtrit

        ordered, count = features.sort(0).values, len(features)
        kept = ordered[int(DIRT * count) : count - int(DIRT * count)]
        reach = stdtrit(count - 1, (1 + COVERAGE) / 2) * (1 + 1 / count) ** 0.5 * kept.std(0)
        return cls(
            lowest=kept[0].minimum(kept.mean(0) - reach) - margins,
            highest=kept[-1].maximum(kept.mean(0) + reach) + margins,
        )

    def forward(self, features: Tensor) -> Tensor:
        return torch.cat([self.lowest - features, features - self.highest], dim=1).relu()
