"""The `joint` scorer: views, features, evidence and fusion, in one pass."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from ..features import Features
from ..features.base import extract
from ..models.component import Component
from ..runtime.chunks import chunks, joined
from ..scorers.base import LARGEST, Scorer, finite, scoring
from .base import Finding
from .fusion import Fusion


class Explained(NamedTuple):
    """The scores of a batch, and what lies behind them. K is the number of kinds."""

    scores: Tensor  # [B]
    surprises: Tensor  # [B, K], in nats
    reasons: Tensor  # int64 [B, K], which of each kind's `reasons` applies
    maps: Tensor  # [B, rows, columns], in standard deviations; the mean of the kinds' maps


class Joint(Component, Scorer, type_name="joint"):
    """Minus the total surprise, in nats. `Detector.scorer("joint")` hands out a fitted one."""

    extractors: Any  # an nn.ModuleList of `Extractor`
    kinds: Any  # an nn.ModuleList of `Evidence`
    fusion: Fusion

    @property
    def names(self) -> list[str]:
        return [kind.name for kind in self.kinds]

    def score(self, images: Tensor) -> Tensor:
        return joined([self.score_features(features) for features in self._features(images)])

    def score_features(self, features: Features) -> Tensor:
        values = [kind(features, False).values for kind in self.kinds]
        scores: Tensor = self.fusion(self.fusion.surprises(values))
        return scores

    def explain(self, images: Tensor) -> Explained:
        """For uint8 [B, C, H, W]. The scores are those of `forward`, bit for bit."""
        with scoring(images.device):
            parts = [self._explain(features, images) for features in self._features(images)]
        return Explained(*map(joined, zip(*parts, strict=True)))

    def _features(self, images: Tensor) -> Iterator[Features]:
        length = min([extractor.chunk_length(images) for extractor in self.extractors])
        return (extract(self.extractors, chunk) for chunk in chunks(images, length))

    def _explain(self, features: Features, images: Tensor) -> Explained:
        findings: list[Finding] = [kind(features, True) for kind in self.kinds]
        surprises = self.fusion.surprises([finding.values for finding in findings])
        first = torch.zeros_like(surprises[:, 0], dtype=torch.int64)
        reasons = [first if finding.reason is None else finding.reason for finding in findings]
        maps = [finding.map for finding in findings if finding.map is not None]
        return Explained(
            finite(self.fusion(surprises)),
            surprises.nan_to_num(LARGEST),
            torch.stack(reasons, dim=1),
            _mean_map(maps or [first[:, None, None].float()], images.shape[2:]).nan_to_num(),
        )


def _mean_map(maps: list[Tensor], size: Sequence[int]) -> Tensor:
    """A lone map keeps its own grid, which is often far smaller than the image."""
    if len(maps) == 1:
        return maps[0]
    return torch.stack([resize_maps(one, size) for one in maps]).mean(0)


def resize_maps(maps: Tensor, size: Sequence[int]) -> Tensor:
    """[B, rows, columns] -> [B, *size]."""
    if maps.shape[1:] == tuple(size):
        return maps
    resized: Tensor = functional.interpolate(maps[:, None], tuple(size), mode="bilinear")
    return resized[:, 0]
