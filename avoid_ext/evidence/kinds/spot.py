"""`spot`: the small window of pixels that the VAE predicts worst."""

from itertools import islice

import torch
from torch import Tensor
from torch.nn import functional

from ...features import Features
from ..base import Evidence, Finding, Fitted, NormalFeatures
from ..estimators import MapScale, RidgeRegression

MAP_IMAGES = 256


class Spot(Evidence, type_name="spot"):
    """The negative log-likelihood in the worst window. Its map gives that of every window."""

    name = "spot"
    needs = ("texture", "nll", "nll_map")
    reasons = ("a local spot",)
    fuses = True
    local = True
    correction: RidgeRegression
    map_scale: MapScale

    @classmethod
    def fit(cls, normal: NormalFeatures) -> Fitted:
        new = normal.validation
        correction, residuals = RidgeRegression.fit(new["texture"], new["nll"][:, :1])
        maps = torch.stack(list(islice(new.maps("nll_map"), MAP_IMAGES)))
        map_scale = MapScale.fit(_padded(maps, new.images.pixels.shape[2]))
        return Fitted(cls(correction=correction, map_scale=map_scale), residuals)

    def forward(self, features: Features, explain: bool) -> Finding:
        values = self.correction(features["texture"], features["nll"][:, :1])
        if not explain:
            return Finding(values)
        maps = _padded(features["nll_map"], len(self.map_scale.median))
        return Finding(values, self.map_scale(maps))


def _padded(windows: Tensor, height: int) -> Tensor:
    """Gives each pixel the value of the window nearest to it."""
    margin = (height - windows.shape[1]) // 2
    return functional.pad(windows[:, None], (margin,) * 4, "replicate")[:, 0]
