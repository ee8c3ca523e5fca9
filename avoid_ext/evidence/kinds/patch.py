"""`patch`: the parts of an image that are least like any part of a normal one."""

from typing import Self

import torch
from torch import Tensor
from torch.nn import functional

from ...features import Features
from ..base import FEWEST_LEFT_OUT, Evidence, Finding, Fitted, NormalFeatures
from ..estimators import MapScale, MemoryBank, PatchBank
from ..estimators.neighbours import smallest_gap

# A fixed number, and not a share, so that a small defect is not diluted by a large image.
WORST_PATCHES = 3
SMOOTHING = 0.5  # a defect changes neighbouring patches too, and noise does not
NOVEL = 1.5  # standard deviations above the normal patches' distance


class Patch(Evidence, type_name="patch"):
    """The mean distance of the `worst` patches to a memory bank of normal ones.

    Attributes:
        smoothing: the weight of each neighbour, beside the patch's own 1, along each axis.
    """

    name = "patch"
    needs = ("patches",)
    reasons = ("a part unlike any in normal images",)
    fewest_images = FEWEST_LEFT_OUT
    leaves_out = primary = local = learns = True
    bank: PatchBank | MemoryBank
    map_scale: MapScale
    worst: int
    smoothing: float

    @classmethod
    def fit(cls, normal: NormalFeatures) -> Fitted:
        count, device = len(normal.validation.maps("patches")), normal.validation.images.device
        bank, distances = PatchBank.fit(*normal.pooled_maps("patches"), count, device)
        maps = [_smoothed(one[None], SMOOTHING) for one in distances]
        values = torch.cat([_mean_of_worst(one, WORST_PATCHES) for one in maps])
        gap = smallest_gap(values)
        scale = MapScale.fit_anywhere(maps, gap)
        kind = cls(bank=bank, map_scale=scale, worst=WORST_PATCHES, smoothing=SMOOTHING)
        return Fitted(kind, values, gap, peaks=torch.stack([scale(one).max() for one in maps]))

    def updated(self, normal: NormalFeatures) -> Self:
        """Only the patches that are far from the bank are added, so that it grows slowly."""
        novel = []
        for patches in normal.pooled_maps("patches")[0]:
            patches = patches.to(normal.validation.images.device)
            novel.append(patches[self.map_scale(self.bank(patches)) > NOVEL])
        return self.changed(bank=self.bank.extended(new)) if len(new := torch.cat(novel)) else self

    def forward(self, features: Features, explain: bool) -> Finding:
        maps = _smoothed(self.bank(features["patches"]), self.smoothing)
        return Finding(_mean_of_worst(maps, self.worst), self.map_scale(maps) if explain else None)


def _smoothed(maps: Tensor, weight: float) -> Tensor:
    if not weight:
        return maps
    padded = functional.pad(maps[:, None], (1, 1, 1, 1), "replicate")[:, 0]
    rows = padded[:, 1:-1] + weight * (padded[:, :-2] + padded[:, 2:])
    return (rows[..., 1:-1] + weight * (rows[..., :-2] + rows[..., 2:])) / (1 + 2 * weight) ** 2


def _mean_of_worst(maps: Tensor, count: int) -> Tensor:
    flat = maps.flatten(1)
    return flat.topk(min(count, flat.shape[1])).values.mean(1, keepdim=True)
