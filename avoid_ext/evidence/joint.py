"""The `joint` scorer: views, features, evidence and fusion, in one pass."""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor
from torch.nn import functional

from ..data.views import has_size
from ..features import Features, Framing
from ..features.base import extract
from ..models.component import Component
from ..runtime.chunks import joined, map_chunks
from ..runtime.threads import Result
from ..scorers.base import LARGEST, Scorer, finite, scoring
from .base import Finding
from .exemplars import Exemplars
from .fusion import Fusion
from .programs import Programs

Findings = dict[int, Finding]  # by the kind's position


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

    def __init__(self, **values: Any) -> None:
        super().__init__(**values)
        self._programs = Programs()
        self._unfused = [at for at, kind in enumerate(self.kinds) if not kind.fuses]
        self._fused_needs = sorted({x for kind in self.kinds if kind.fuses for x in kind.needs})

    def _apply(self, *arguments: Any, **options: Any) -> Any:
        self._programs.clear()
        return super()._apply(*arguments, **options)  # type: ignore[no-untyped-call]

    def _load_from_state_dict(self, *arguments: Any) -> None:
        self._programs.clear()
        super()._load_from_state_dict(*arguments)

    @property
    def names(self) -> list[str]:
        return [kind.name for kind in self.kinds]

    @property
    def needs(self) -> list[str]:
        """The names of the features that its kinds read."""
        return list(dict.fromkeys(name for kind in self.kinds for name in kind.needs))

    def score(self, images: Tensor) -> Tensor:
        return joined(self._each_chunk(self.score_features, images))

    def score_features(self, features: Features) -> Tensor:
        return self._scores(self._judge(features, self._findings(features, explain=False)))

    def explain(self, images: Tensor) -> Explained:
        """For uint8 [B, C, H, W]. The scores are those of `forward`, bit for bit."""
        with scoring(images.device):
            parts = self._each_chunk(partial(self.explain_features, size=images.shape[2:]), images)
        return Explained(*map(joined, zip(*parts, strict=True)))

    def explain_features(self, features: Features, size: Sequence[int]) -> Explained:
        findings = self._findings(features, explain=True)
        surprises = self._judge(features, findings)
        first = torch.zeros_like(surprises[:, 0], dtype=torch.int64)
        given = {at: x.reason for at, x in findings.items() if x.reason is not None}
        reasons = [given.get(at, first) for at in range(len(self.kinds))]
        return Explained(
            finite(self._scores(surprises)),
            surprises.nan_to_num(LARGEST),
            torch.stack(reasons, dim=1),
            self._map(findings, surprises, size).nan_to_num(),
        )

    def with_exemplars(self, features: Features) -> Self:
        """A copy to which images with these features are normal, for kinds that do not learn."""
        if self.exemplars is None:
            return self
        findings = self._findings(features, explain=False)
        added = self.exemplars.added(features, partial(self._judge_again, findings))
        return self.changed(exemplars=added)

    def _each_chunk(self, function: Callable[[Features], Result], images: Tensor) -> list[Result]:
        extractors = list(self.extractors)

        def of_chunk(chunk: Tensor) -> Result:
            return function(extract(extractors, self.framing(chunk), self.channels))

        if torch.compiler.is_compiling():  # a chunk's length would fix the sides
            return [of_chunk(images)]
        length = min([extractor.chunk_length(images) for extractor in extractors])
        shared = all(extractor.is_reentrant for extractor in extractors)
        return map_chunks(of_chunk, images, length, shared=shared)

    def _findings(self, features: Features, *, explain: bool) -> Findings:
        """A kind that fuses runs on its own only for a map or a choice of reasons."""
        return {
            at: kind(features, explain)
            for at, kind in enumerate(self.kinds)
            if not kind.fuses or (explain and (kind.local or len(kind.reasons) > 1))
        }

    def _surprises(self, features: Features, findings: Findings) -> Tensor:
        """[B, K]. The kinds that fuse and every kind's surprise are one op."""
        names = [name for name in self._fused_needs if features[name].dim() == 2]

        def surprises(*inputs: Tensor) -> Tensor:
            vectors, given = dict(zip(names, inputs, strict=False)), list(inputs[len(names) :])
            values = [x(vectors, False).values if x.fuses else given.pop(0) for x in self.kinds]
            return self.fusion.surprises(values)

        others = [findings[at].values for at in self._unfused]
        return self._programs.run(surprises, *[features[name] for name in names], *others)

    def _scores(self, surprises: Tensor) -> Tensor:
        def scores(surprises: Tensor) -> Tensor:
            return self.fusion.forward(surprises)[:, None]

        return self._programs.run(scores, surprises)[:, 0]

    def _judge(self, features: Features, findings: Findings) -> Tensor:
        """The surprises [B, K], lowered for images that are like an exemplar."""
        surprises = self._surprises(features, findings)
        exemplars = self.exemplars
        if exemplars is not None and exemplars.anchors.shape[0]:
            lowered = exemplars(features, surprises, partial(self._judge_again, findings))
            learns = [kind.learns for kind in self.kinds]
            columns = [(surprises if own else lowered)[:, at] for at, own in enumerate(learns)]
            surprises = torch.stack(columns, dim=1)
        return surprises

    def _judge_again(self, findings: Findings, moved: Features) -> Tensor:
        stale = [at for at in self._unfused if not self.kinds[at].learns]
        return self._surprises(moved, findings | {at: self.kinds[at](moved, False) for at in stale})

    def _map(self, findings: Findings, surprises: Tensor, size: Sequence[int]) -> Tensor:
        """The mean of the kinds' maps. It keeps their grid where it can, which is far smaller."""
        maps = {at: finding.map for at, finding in findings.items() if finding.map is not None}
        if len(maps) < 2:
            return next(iter(maps.values()), 0 * surprises[:, :1, None])
        if not self.weighs_maps:
            return torch.stack([resize_maps(one, size) for one in maps.values()]).mean(0)
        total, grid = self.fusion.total, reduce(_finer, [tuple(x.shape[1:]) for x in maps.values()])
        weights = (total.terms(surprises) + total.weights)[:, list(maps), None, None] + 1e-6
        stacked = torch.stack([resize_maps(one, grid) for one in maps.values()], dim=1)
        return (weights * stacked).sum(1) / weights.sum(1)


def _finer(grid: tuple[int, ...], other: tuple[int, ...]) -> tuple[int, ...]:
    """The one with more cells, or else the first. It has no branch, which a trace would fix."""
    swap = min(1, max(0, other[0] * other[1] - grid[0] * grid[1]))
    return tuple(own + swap * (new - own) for own, new in zip(grid, other, strict=True))


def resize_maps(maps: Tensor, size: Sequence[int]) -> Tensor:
    """[B, rows, columns] -> [B, *size]."""
    if has_size(maps, size):
        return maps
    resized: Tensor = functional.interpolate(maps[:, None], tuple(size), mode="bilinear")
    return resized[:, 0]
