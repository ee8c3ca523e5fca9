"""`texture`: how much detail an image has at each scale."""

import torch
from torch import Tensor

from ...features import Features
from ..base import Evidence, Finding, Fitted, NormalFeatures
from ..estimators import GaussianMixture, RareKinds
from ..estimators.scaling import standardise

FINE_DETAIL = 3  # the feature that tells smooth from rough: green's fourth ring of frequencies


class Texture(Evidence, type_name="texture"):
    """The negative log-density of the texture features under a Gaussian mixture."""

    name = "texture"
    needs = ("texture",)
    reasons = ("an unfamiliar texture", "smoother than normal", "rougher than normal")
    fuses = True
    density: GaussianMixture | RareKinds
    usual_detail: Tensor  # [2], one standard deviation below and above the median

    @classmethod
    def fit(cls, normal: NormalFeatures) -> Fitted:
        known = normal.reference["texture"]
        density = RareKinds.fit(GaussianMixture.fit(known, normal.seed), known)
        centre, scale, _ = standardise(normal.validation["texture"][:, FINE_DETAIL])
        kind = cls(density=density, usual_detail=torch.stack([centre - scale, centre + scale]))
        values = density(normal.validation["texture"])[:, None]
        # Texture alone sees many faults, and a plain sum would drown it in the chance of the other
        # kinds. Weighting all of it would drown them in turn, so only its tail counts extra.
        return Fitted(kind, values, tail_weight=4.0, tail_start=2.0)

    def forward(self, features: Features, explain: bool) -> Finding:
        values = self.density(features["texture"])[:, None]
        if not explain:
            return Finding(values)
        detail, (low, high) = features["texture"][:, FINE_DETAIL], self.usual_detail
        return Finding(values, reason=(detail < low) + 2 * (detail > high))
