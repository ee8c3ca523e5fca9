"""`lighting`: a camera image's brightness, contrast and colour as a whole."""

import math

import torch
from torch import Tensor

from ...features import Features
from ..base import Finding, NormalFeatures
from .guard import Guard

LEAST_MARGIN = 0.01
CONTRAST_MARGIN = 2  # times that of the brightness, since clipping and gamma both change it


class Lighting(Guard, type_name="lighting"):
    """The other kinds see images at one exposure, so a dim lamp is this kind's alone to report."""

    name = "lighting"
    needs = ("lighting",)
    reasons = (
        "darker than normal",
        "less contrast than normal",
        "brighter than normal",
        "more contrast than normal",
        "an unusual colour cast",
    )

    @classmethod
    def margins(cls, normal: NormalFeatures) -> Tensor:
        light = LEAST_MARGIN - math.log(1 - normal.tolerance.light)
        shares = torch.tensor([1.0, CONTRAST_MARGIN, 1, 1])
        return light * shares[: normal.validation["lighting"].shape[1]]

    @classmethod
    def seen(cls, normal: NormalFeatures) -> Tensor:
        """Other exposures of an image count as its copies, so they are reference images."""
        return normal.pooled("lighting")[0]

    def forward(self, features: Features, explain: bool) -> Finding:
        excess = self.normal_range(features["lighting"]).unflatten(1, (2, -1))
        colour = torch.cat([excess[:, :, 2:].flatten(1), 0 * excess[:, 0, :1]], 1).amax(1, True)
        largest, reason = torch.cat([excess[:, :, :2].flatten(1), colour], dim=1).max(1)
        return Finding(largest[:, None], reason=reason)
