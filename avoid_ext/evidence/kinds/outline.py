"""`outline`: where an image's edges are, and which way they run."""

import torch
from torch import Tensor

from ...features import Features
from ..base import Evidence, Finding, Fitted, NormalFeatures
from ..estimators import GaussianMixture, RidgeRegression, WhitenedNeighbours

OFFSET = 1e-3


class Outline(Evidence, type_name="outline"):
    """Two log distances of the edge histogram: to a Gaussian, and to the nearest normal images."""

    name = "outline"
    needs = ("texture", "outline")
    reasons = ("edges in unusual places",)
    fuses = True
    density: GaussianMixture
    neighbours: WhitenedNeighbours
    correction: RidgeRegression
    offset: float  # keeps the logarithm of a zero distance finite

    @classmethod
    def fit(cls, normal: NormalFeatures) -> Fitted:
        known, new = normal.reference["outline"], normal.validation
        density = GaussianMixture.fit_one(known, ridge=1e-2)
        neighbours = WhitenedNeighbours.fit(known)
        distances = _distances(density, neighbours, OFFSET, new["outline"])
        correction, residuals = RidgeRegression.fit(new["texture"], distances)
        kind = cls(density=density, neighbours=neighbours, correction=correction, offset=OFFSET)
        return Fitted(kind, residuals)

    def forward(self, features: Features, explain: bool) -> Finding:
        distances = _distances(self.density, self.neighbours, self.offset, features["outline"])
        return Finding(self.correction(features["texture"], distances))


def _distances(
    density: GaussianMixture, neighbours: WhitenedNeighbours, offset: float, outline: Tensor
) -> Tensor:
    return torch.stack([(density(outline) + offset).log(), neighbours(outline)], dim=1)
