"""`layout`: something that is normal elsewhere in the image, but not at this place."""

from typing import Self

import numpy as np
import torch
from torch import Tensor

from ...data.subset import Subset
from ...features import Features
from ...features.tiling import pooled
from ...models.linear import linear
from ..base import FEWEST_LEFT_OUT, Evidence, Finding, Fitted, NormalFeatures
from ..estimators import MapScale
from ..estimators.coreset import greedy_coreset
from ..estimators.neighbours import smallest_gap
from ..estimators.projection import principal_axes, whitened_left_out

CELLS, AXES = 12, 32
MOST_IMAGES, NEAREST = 256, 8
# Where parts lie anywhere, or the image is a texture, a place means little. So this kind's tail
# takes its weight and its start from the first values to the second as the images' alignment rises.
LOOSE, ALIGNED, ALIGNMENT_IMAGES = 0.7, 0.9, 64
TAIL_WEIGHTS, TAIL_STARTS = (0.15, 1.0), (6.0, 3.0)


class Layout(Evidence, type_name="layout"):
    """The image is pooled into cells. Each is compared with the same cell of the `nearest` most
    similar normal images, and the cell that none of them matches gives the score."""

    name = "layout"
    needs = ("patches",)
    reasons = ("something is missing or out of place",)
    fewest_images = FEWEST_LEFT_OUT
    for_thumbnails, leaves_out, primary, local = False, True, True, True
    learns = True
    precedence = 0.5  # any large defect also changes its cell
    centre: Tensor  # [F]
    projection: Tensor  # [P, F]
    bank: Tensor  # [N, cells, cells, P]
    nearest: int
    whitener: Tensor  # [P, P], of normal cells' residuals
    map_scale: MapScale

    @classmethod
    def fit(cls, normal: NormalFeatures) -> Fitted:
        maps, groups = normal.pooled_maps("patches")
        count = len(normal.validation.maps("patches"))
        cells = torch.cat([pooled(one[None], CELLS) for one in maps])
        centre, projection = principal_axes(cells.flatten(0, 2), AXES)
        cells = linear(cells - centre, projection)
        kept = greedy_coreset(cells.flatten(1), MOST_IMAGES)
        others = groups[:count, None] != groups[kept]
        bank, nearest = cells[kept], max(1, min(NEAREST, int(others.sum(1).min())))
        residuals = _residuals(cells[:count], bank, nearest, others).flatten(1, 2)
        whitener, lengths = whitened_left_out(enumerate(residuals), groups.tolist())
        distances = torch.stack([lengths[index].view(CELLS, CELLS) for index in range(count)])
        values = distances.amax((1, 2))[:, None]
        gap = smallest_gap(values)
        kind = cls(
            centre=centre,
            projection=projection,
            bank=bank,
            nearest=nearest,
            whitener=whitener,
            map_scale=MapScale.fit_anywhere(list(distances), gap),
        )
        alignment = _alignment(normal.validation.images)
        weight, start = (
            float(np.interp(alignment, (LOOSE, ALIGNED), x)) for x in (TAIL_WEIGHTS, TAIL_STARTS)
        )
        peaks = kind.map_scale(distances).amax((1, 2))
        return Fitted(kind, values, gap, 0.0, weight, start, peaks)

    def updated(self, normal: NormalFeatures) -> Self:
        maps = normal.pooled_maps("patches")[0]
        new = [self._cells(one[None].to(self.bank.device)) for one in maps]
        return self.changed(bank=torch.cat([self.bank, *new]))

    def forward(self, features: Features, explain: bool) -> Finding:
        residuals = _residuals(self._cells(features["patches"]), self.bank, self.nearest)
        distances = linear(residuals, self.whitener).norm(dim=-1)
        values = distances.flatten(1).amax(1, keepdim=True)
        return Finding(values, self.map_scale(distances) if explain else None)

    def _cells(self, patches: Tensor) -> Tensor:
        return linear(pooled(patches, self.bank.shape[1]) - self.centre, self.projection)


def _residuals(cells: Tensor, bank: Tensor, nearest: int, allowed: Tensor | None = None) -> Tensor:
    """[B, cells, cells, P] -> the same. `allowed` [B, N] marks the entries that each may use."""
    entries = bank.flatten(1)
    closeness = linear(cells.flatten(1), entries, -0.5 * entries.square().sum(1))
    if allowed is not None:
        closeness = closeness.masked_fill(~allowed, -torch.inf)
    residuals = cells[:, None] - bank[closeness.topk(nearest).indices]
    best = residuals.square().sum(-1, keepdim=True).argmin(1, keepdim=True)
    return residuals.gather(1, best.expand(-1, -1, -1, -1, cells.shape[3]))[:, 0]


def _alignment(images: Subset) -> float:
    """The share of the variance of the cells' brightness that their places explain."""
    views = images.select(slice(ALIGNMENT_IMAGES)).each_view()
    cells = torch.cat([pooled(x[len(x) // 2, None, :, :, None], CELLS) for x in views]).flatten(1)
    cells = cells / (cells.mean(1, keepdim=True) + 1)
    return float(1 - cells.var(0).mean() / cells.var().clamp(min=1e-12))
