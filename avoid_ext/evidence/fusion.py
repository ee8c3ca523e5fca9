"""Fusion: from each kind's anomaly scores to its surprise, and from those to one score."""

from collections.abc import Sequence
from typing import Self

import torch
from torch import Tensor

from ..models.component import Component
from .base import Fitted
from .estimators import Surprise

# A primary kind's outliers lie just beyond the normal images, where any other evidence is noise.
# What it misses and the others see lies far beyond them, so only that tail is added.
SUPPORT_WEIGHT, SUPPORT_START = 0.25, 3.0


class WeightedSum(Component, type_name="weighted_sum"):
    """[B, K] -> [B], the sum of weight * x + tail_weight * max(x - tail_start, 0).

    With weights of one and no tails, it is Fisher's sum of log p-values.
    """

    weights: Tensor  # [K]
    tail_weights: Tensor  # [K]
    tail_starts: Tensor  # [K]

    @classmethod
    def of(cls, fits: Sequence[Fitted], primary: bool) -> Self:
        """Over the kinds that are primary, or else over the others."""
        used = torch.tensor([fit.kind.primary in (primary, None) for fit in fits])
        weights = used * torch.tensor([fit.weight for fit in fits])
        tail_weights = used * torch.tensor([fit.tail_weight for fit in fits])
        if not weights.any():  # every kind was meant to add only to others
            weights = used.float()
        total = weights.sum() if primary else 1
        return cls(
            weights=weights / total,
            tail_weights=tail_weights / total,
            tail_starts=torch.tensor([fit.tail_start for fit in fits]),
        )

    def terms(self, surprises: Tensor) -> Tensor:
        tails = (surprises - self.tail_starts).relu_()
        return torch.addcmul(surprises * self.weights, tails, self.tail_weights)

    def forward(self, surprises: Tensor) -> Tensor:
        return self.terms(surprises).sum(1)


class Support(Component, type_name="support"):
    """[B, K] -> [B], what the kinds that are not primary add: the tail of their sum's surprise."""

    total: WeightedSum
    surprise: Surprise
    weight: float = SUPPORT_WEIGHT
    start: float = SUPPORT_START

    def forward(self, surprises: Tensor) -> Tensor:
        surprise: Tensor = self.surprise(self.total(surprises)[:, None])[:, 0]
        return self.weight * (surprise - self.start).relu()


class Fusion(Component, type_name="fusion"):
    """`forward` maps surprises [B, K] to scores [B]: minus their total, in nats."""

    surprise: Surprise
    total: WeightedSum
    support: Support | None

    @classmethod
    def fit(cls, fits: Sequence[Fitted], supporting_scores: Tensor | None = None) -> Self:
        """`supporting_scores` are those of validation images by the kinds that are not primary."""
        surprise = Surprise.side_by_side([Surprise.fit(x.values, x.smallest_gap) for x in fits])
        primary, support = any(fit.kind.primary for fit in fits), None
        if primary and supporting_scores is not None:
            scale = Surprise.fit(-supporting_scores[:, None])
            support = Support(total=WeightedSum.of(fits, False), surprise=scale)
        total = WeightedSum.of(fits, primary)
        return cls(surprise=surprise, total=total, support=support)

    def surprises(self, values: list[Tensor]) -> Tensor:
        """Each kind's `Finding.values` -> [B, K], in nats."""
        parts = self.surprise(torch.cat(values, dim=1)).split([x.shape[1] for x in values], 1)
        return torch.stack([part.sum(1) for part in parts], dim=1)

    def forward(self, surprises: Tensor) -> Tensor:
        total: Tensor = self.total(surprises)
        total = total if self.support is None else total + self.support(surprises)
        return torch.rsub(total, 0)  # where -total would print as -0.0
