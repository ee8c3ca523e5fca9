"""`detect` as one torch module, from raw pixels to verdicts, which an export traces.

The scorers are the model's own. Only what the reader and `Detections` do in NumPy is in torch here.
"""

import math
from collections.abc import Sequence
from copy import deepcopy

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from avoid_kernels import references_only

from ..calibration.thresholds import Rule, decide
from ..data.depth import window_table
from ..data.records import AREA_SLACK, MIN_SIDE, MOST_ASPECT
from ..data.region import region_at
from ..data.views import Size, luma
from ..detection.model import Model
from ..detection.regions import NEAR_PEAK, mask_level
from ..evidence.joint import Explained, resize_maps
from ..features.tiling import PatchExtractor
from .onnx_ops import PortableOps, vector

MEDIAN_SIDE = 256  # a median needs a sort, so a larger map's is that of so many rows and columns
SCALES = ((1, 1), (1.9, 1.15), (0.6, 0.83), (1.02, 0.97), (2, 2))  # of the trial sizes


class DetectionGraph(nn.Module):
    """uint8 or uint16 [N, H, W, C] -> score, p_value, is_ood, map and mask.

    Tracing the arithmetic of `Preprocessing.size_for` into every later shape would take minutes.
    So a model that keeps the aspect is given sizes as the shapes of two blank `carriers`: the one
    at which to read, and the one that the reader would choose. It also returns the sizes that they
    should have had, and the export joins those ends.
    """

    def __init__(self, model: Model, method: str, rule: Rule, channel_order: str) -> None:
        super().__init__()
        # Tracing swaps a module's tensors, and other threads may be scoring with these.
        joint, scorer = deepcopy((model.joint, model.scorer(method)))
        self.joint, self.scorer = joint.cpu(), scorer.cpu()
        self.shape, self.method = model.preprocessing, method
        self.colours = [2, 1, 0] if channel_order == "bgr" else [0, 1, 2]
        self.calibration = model.required_calibration()
        self.verdicts = decide(self.calibration, method, np.zeros(0, np.float32), rule)
        self.tilers = [x for x in self.joint.extractors if isinstance(x, PatchExtractor)]
        self.size = self.shape.size_for((self.shape.height, self.shape.width))
        self.tiles = math.prod(self._tiling(self.size))

    def forward(self, images: Tensor, *carriers: Tensor) -> tuple[Tensor, ...]:
        own, shape = (images.shape[1], images.shape[2]), self.shape
        size, probed = [(x.shape[0], x.shape[1]) for x in carriers] or [self.size] * 2
        with references_only(), PortableOps():
            pixels = self._read(images, size if self.tiles == 1 else self.size)
            grey = luma(pixels) if shape.channels == 1 else pixels
            found = self.joint.explain(pixels if shape.keeps_colour else grey)
            scores = found.scores if self.method == "joint" else self.scorer(grey)
            is_ood = scores < _float32_at_least(self.verdicts.threshold)
            maps = self._maps(found.maps, own)
            masks = (maps >= self._levels(found, maps)[:, None, None]) & is_ood[:, None, None]
            p_values = self._p_values(self.method, scores)
        if shape.areas is None:
            return scores, p_values, is_ood, maps, masks
        # An image that the trace does not suit is flagged, with no score. Failing would not do:
        # OpenVINO can return the last call's results in place of an error.
        misses = vector(self._fixed_for(probed)) - torch.tensor(self._fixed_for(self.size))
        unsuited, wanted = misses.float().square().sum() > 0, _within(own, shape.areas)
        scores, p_values = (torch.where(unsuited, math.nan, x) for x in (scores, p_values))
        canvas = torch.where(unsuited, torch.tensor(self.size), wanted)
        return scores, p_values, is_ood | unsuited, maps, masks, canvas, wanted

    def trial_sizes(self) -> list[Size]:
        """Three that the graph takes: the typical one, and others where there are any."""
        height, width = self.shape.height, self.shape.width
        sizes = [(round(height * down), round(width * across)) for down, across in SCALES]
        fixed = self._fixed_for(self.size)
        return (3 * [x for x in sizes if self._fixed_for(self.shape.size_for(x)) == fixed])[:3]

    def _fixed_for(self, size: Size) -> Sequence[int]:
        """What the trace fixes of an image that has been read at that size.

        Tiles with open sides would take minutes to trace, so with tiles that is the size itself.
        """
        return self._tiling(size) if self.tiles == 1 else size

    def _tiling(self, size: Size) -> list[int]:
        return [count for x in self.tilers for count in x.tiling(size)] or [1, 1]

    def _read(self, images: Tensor, size: Size) -> Tensor:
        """As `data.pixels.shrink`, but grey is repeated, which its luma undoes exactly."""
        pixels, colours = images, torch.tensor(self.colours) * min(1, images.shape[3] // 3)
        if window := self.shape.window:
            pixels = torch.tensor(window_table(window))[images.long()]
        if window and self.shape.depths is None:
            levels = images.float().index_select(3, colours)
            is_grey = (levels - levels[..., :1]).abs().amax((1, 2, 3), keepdim=True) == 0
            pixels = pixels.float().where(is_grey, images.float() >> 8).byte()
        resized: Tensor = functional.interpolate(
            pixels.permute(0, 3, 1, 2), size, mode="bilinear", antialias=True
        )
        return resized.index_select(1, colours)

    def _p_values(self, name: str, scores: Tensor) -> Tensor:
        """As `Calibration.p_values`."""
        normal = torch.tensor(self.calibration.of(name))
        return (1 + (normal <= scores[:, None]).float().sum(1)) / (len(normal) + 1)

    def _maps(self, coarse: Tensor, size: Size) -> Tensor:
        """As `Detections.map_at`."""
        maps, region = resize_maps(coarse, size), self.joint.framing.region
        if region is None:
            return maps
        return maps.where(region_at(region, size), maps.amin((1, 2), keepdim=True))

    def _levels(self, found: Explained, maps: Tensor) -> Tensor:
        """[N], where the mask of a flagged image begins, as in `Detections.mask_at`."""
        kinds = self.joint.kinds
        if not any(kind.local for kind in kinds):
            return torch.ones_like(found.scores)  # the map is zero
        columns = zip(kinds, found.surprises.unbind(1), strict=True)
        p_values = torch.stack([self._p_values(kind.name, -x) for kind, x in columns], dim=1)
        claims = found.surprises * torch.tensor([kind.precedence for kind in kinds])
        strongest = claims.where(p_values <= p_values.amin(1, keepdim=True), -1).argmax(1)
        is_local = torch.tensor([float(kind.local) for kind in kinds])[strongest] > 0
        level, peak = mask_level(self.calibration, self.verdicts.alpha), maps.amax((1, 2))
        return (peak - NEAR_PEAK * (peak - _median(maps))).clamp(max=level).where(is_local, level)


def _median(maps: Tensor) -> Tensor:
    size = [min(side, MEDIAN_SIDE) for side in maps.shape[1:]]
    values = functional.interpolate(maps[:, None], size, mode="nearest-exact").flatten(1)
    count = values.shape[1]
    upper = values.topk(count // 2 + 1).values
    return upper.index_select(1, vector([(count - 1) // 2, count // 2])).mean(1)


def _within(size: Size, areas: tuple[int, int]) -> Tensor:
    """int64 [2], as `records.within`."""
    sides = vector(size).double()
    sides = sides.maximum(sides.max() / MOST_ASPECT)
    area = sides[:1] * sides[1:]
    change = area.clamp(*areas) / area
    scaled = sides.where((change - 1).abs() < AREA_SLACK, sides * change.sqrt())
    return scaled.round().clamp(min=MIN_SIDE).long()


def _float32_at_least(value: float) -> float:
    """A float32 is below the result just where it is below `value`."""
    with np.errstate(over="ignore"):
        near = np.float32(value)
    return float(near if float(near) >= value else np.nextafter(near, np.float32(np.inf)))
