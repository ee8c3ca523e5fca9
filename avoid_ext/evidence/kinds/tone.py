"""`tone`: brightness, colour, contrast, and how well the VAE predicts the whole image."""

import torch
from torch import Tensor

from ...features import FeatureCache, Features
from ..base import Evidence, Finding, Fitted, NormalFeatures
from ..estimators import GaussianMixture, RareKinds, RidgeRegression


class Tone(Evidence, type_name="tone"):
    """Half the squared Mahalanobis distance of what the texture does not explain."""

    name = "tone"
    needs = ("texture", "levels", "nll")
    reasons = ("unusual brightness, colour or contrast",)
    fuses = True
    correction: RidgeRegression
    density: GaussianMixture | RareKinds

    @classmethod
    def fit(cls, normal: NormalFeatures) -> Fitted:
        new = normal.validation
        correction, residuals = RidgeRegression.fit(new["texture"], _tone(new))
        density = RareKinds.fit(GaussianMixture.fit_one(residuals), residuals)
        return Fitted(cls(correction=correction, density=density), density(residuals)[:, None])

    def forward(self, features: Features, explain: bool) -> Finding:
        residuals = self.correction(features["texture"], _tone(features))
        return Finding(self.density(residuals)[:, None])


def _tone(features: Features | FeatureCache) -> Tensor:
    return torch.cat([features["nll"][:, 1:], features["levels"]], dim=1)
