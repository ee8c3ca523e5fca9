"""The `joint` scorer: views, features, evidence and fusion, in one pass."""

import math
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor
from torch.nn import functional

from ..features import Features, Framing
from ..features.base import extract
from ..models.component import Component
from ..runtime.chunks import chunks, joined
from ..scorers.base import LARGEST, Scorer, finite, scoring
from .base import Finding
from .exemplars import Exemplars
from .fusion import Fusion


class Explained(NamedTuple):
    """The scores of a batch, and what lies behind them. K is the number of kinds."""

    scores: Tensor  # [B]
    surprises: Tensor  # [B, K], in nats
    reasons: Tensor  # int64 [B, K], which of each kind's `reasons` applies
    maps: Tensor  # [B, rows, columns], in standard deviations


class Joint(Component, Scorer, type_name="joint"):
    """Minus the total surprise, in nats. `Detector.scorer("joint")` hands out a fitted one.

    Attributes:
        weighs_maps: each kind's map counts by what that kind adds to the image's score.
    """

    channels: int
    framing: Framing
    extractors: Any  # an nn.ModuleList of `Extractor`
    kinds: Any  # an nn.ModuleList of `Evidence`
    fusion: Fusion
    exemplars: Exemplars | None
    weighs_maps: bool

    @property
    def names(self) -> list[str]:
        return [kind.name for kind in self.kinds]

    @property
    def needs(self) -> list[str]:
        """The names of the features that its kinds read."""
        return list(dict.fromkeys(name for kind in self.kinds for name in kind.needs))

    def score(self, images: Tensor) -> Tensor:
        return joined([self.score_features(features) for features in self._features(images)])

    def score_features(self, features: Features) -> Tensor:
        scores: Tensor = self.fusion(self._judge(features, explain=False)[1])
        return scores

    def explain(self, images: Tensor) -> Explained:
        """For uint8 [B, C, H, W]. The scores are those of `forward`, bit for bit."""
        with scoring(images.device):
            parts = [self.explain_features(x, images.shape[2:]) for x in self._features(images)]
        return Explained(*map(joined, zip(*parts, strict=True)))

    def explain_features(self, features: Features, size: Sequence[int]) -> Explained:
        findings, surprises = self._judge(features, explain=True)
        first = torch.zeros_like(surprises[:, 0], dtype=torch.int64)
        reasons = [first if finding.reason is None else finding.reason for finding in findings]
        return Explained(
            finite(self.fusion(surprises)),
            surprises.nan_to_num(LARGEST),
            torch.stack(reasons, dim=1),
            self._map(findings, surprises, size).nan_to_num(),
        )

    def with_exemplars(self, features: Features) -> Self:
        """A copy to which images with these features are normal, for kinds that do not learn."""
        if self.exemplars is None:
            return self
        findings = [kind(features, False) for kind in self.kinds]
        added = self.exemplars.added(features, partial(self._judge_again, findings))
        return self.changed(exemplars=added)

    def _features(self, images: Tensor) -> Iterator[Features]:
        length = min([extractor.chunk_length(images) for extractor in self.extractors])
        return (
            extract(self.extractors, self.framing(chunk), self.channels)
            for chunk in chunks(images, length)
        )

    def _judge(self, features: Features, *, explain: bool) -> tuple[list[Finding], Tensor]:
        """Each kind's finding, and the surprises [B, K]."""
        findings: list[Finding] = [kind(features, explain) for kind in self.kinds]
        surprises = self.fusion.surprises([finding.values for finding in findings])
        exemplars = self.exemplars
        if exemplars is not None and exemplars.anchors.shape[0]:
            lowered = exemplars(features, surprises, partial(self._judge_again, findings))
            learns = [kind.learns for kind in self.kinds]
            columns = [(surprises if own else lowered)[:, at] for at, own in enumerate(learns)]
            surprises = torch.stack(columns, dim=1)
        return findings, surprises

    def _judge_again(self, findings: list[Finding], moved: Features) -> Tensor:
        pairs = zip(self.kinds, findings, strict=True)
        return self.fusion.surprises(
            [(x if kind.learns else kind(moved, False)).values for kind, x in pairs]
        )

    def _map(self, findings: list[Finding], surprises: Tensor, size: Sequence[int]) -> Tensor:
        """The mean of the kinds' maps. It keeps their grid where it can, which is far smaller."""
        maps = {at: finding.map for at, finding in enumerate(findings) if finding.map is not None}
        if len(maps) < 2:
            return next(iter(maps.values()), 0 * surprises[:, :1, None])
        if not self.weighs_maps:
            return torch.stack([resize_maps(one, size) for one in maps.values()]).mean(0)
        total, grid = self.fusion.total, max((x.shape[1:] for x in maps.values()), key=math.prod)
        weights = (total.terms(surprises) + total.weights)[:, list(maps), None, None] + 1e-6
        stacked = torch.stack([resize_maps(one, grid) for one in maps.values()], dim=1)
        return (weights * stacked).sum(1) / weights.sum(1)


def resize_maps(maps: Tensor, size: Sequence[int]) -> Tensor:
    """[B, rows, columns] -> [B, *size]."""
    if maps.shape[1:] == tuple(size):
        return maps
    resized: Tensor = functional.interpolate(maps[:, None], tuple(size), mode="bilinear")
    return resized[:, 0]
