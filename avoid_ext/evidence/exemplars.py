"""Normal images that lie apart from the rest, for the kinds of evidence that cannot learn them."""

from collections.abc import Callable, Sequence
from typing import Self

import torch
from torch import Tensor

from ..features import Features
from ..models.component import Component
from ..models.linear import linear
from .estimators.clusters import balanced_clusters
from .estimators.scaling import standardise

MOST_PROTOTYPES, FEWEST_MEMBERS = 128, 8
Judge = Callable[[Features], Tensor]  # to surprises [B, K]


class Exemplars(Component, type_name="exemplars"):
    """An image that is nearer to an exemplar than to any prototype of the usual images is judged
    a second time, by how it differs from that exemplar, and keeps the lower of its surprises.

    For that, its features are moved as the exemplar's must be to reach their nearest prototype. So
    an exemplar and its like pass, a defect on them still shows, and no score ever falls.

    Attributes:
        names, sizes: of the features that are moved, which stand side by side in each row.
    """

    names: tuple[str, ...]
    sizes: tuple[int, ...]
    scale: Tensor  # [D]; each feature counts the same in a distance, however long it is
    prototypes: Tensor  # [P, D], centroids of the usual images
    exemplars: Tensor  # [E, D]
    anchors: Tensor  # int64 [E], each exemplar's nearest prototype
    remaining: Tensor  # [E, K], its surprises after the move, which come from other features

    @classmethod
    def fit(cls, usual: Features, kinds: int) -> Self:
        """With no exemplar yet."""
        rows = torch.cat(list(usual.values()), dim=1)
        scale = torch.cat([standardise(x)[1] * x.shape[1] ** 0.5 for x in usual.values()]).float()
        parts = balanced_clusters(rows / scale, max(FEWEST_MEMBERS, len(rows) // MOST_PROTOTYPES))
        prototypes = torch.stack([rows[part].mean(0) for part in parts])
        return cls.empty(
            list(usual), [x.shape[1] for x in usual.values()], scale, prototypes, kinds
        )

    @classmethod
    def empty(
        cls, names: Sequence[str], sizes: Sequence[int], scale: Tensor, usual: Tensor, kinds: int
    ) -> Self:
        return cls(
            names=tuple(names),
            sizes=tuple(sizes),
            scale=scale,
            prototypes=usual,
            exemplars=usual[:0],
            anchors=torch.zeros(0, dtype=torch.int64),
            remaining=torch.zeros(0, kinds),
        )

    def added(self, features: Features, judge: Judge) -> Self:
        rows = self._rows(features)
        anchors = self._nearest(rows, self.prototypes)[1]
        remaining = judge(self._with_rows(features, self.prototypes[anchors]))
        return self.changed(
            exemplars=torch.cat([self.exemplars, rows]),
            anchors=torch.cat([self.anchors, anchors]),
            remaining=torch.cat([self.remaining, remaining]),
        )

    def forward(self, features: Features, surprises: Tensor, judge: Judge) -> Tensor:
        rows = self._rows(features)
        closeness, nearest = self._nearest(rows, self.exemplars)
        belongs = closeness > self._nearest(rows, self.prototypes)[0]
        moved = rows - self.exemplars[nearest] + self.prototypes[self.anchors[nearest]]
        again = (judge(self._with_rows(features, moved)) - self.remaining[nearest]).relu()
        return torch.where(belongs[:, None], surprises.fmin(again), surprises)

    def _rows(self, features: Features) -> Tensor:
        return torch.cat([features[name] for name in self.names], dim=1)

    def _with_rows(self, features: Features, rows: Tensor) -> Features:
        return features | dict(zip(self.names, rows.split(list(self.sizes), 1), strict=True))

    def _nearest(self, rows: Tensor, entries: Tensor) -> tuple[Tensor, Tensor]:
        rows, entries = ((x - self.prototypes[0]) / self.scale for x in (rows, entries))
        closeness, index = linear(rows, entries, -0.5 * entries.square().sum(1)).max(1)
        return closeness, index
