"""Distances to the nearest normal features in a memory bank."""

from typing import Self

import torch
from torch import Tensor
from torch.nn import functional

from ...models.component import Component
from ...models.linear import linear
from .clusters import balanced_clusters
from .scaling import SMALLEST_SCALE

BANK_IMAGES = 4096
BANK_FEATURES = 128  # more detect no better, and scoring one image mostly reads the banks
SMALLEST_DISTANCE = 0.01  # between normal images; a hundredth of it is near the rounding errors


def smallest_gap(distances: Tensor) -> float:
    """The least difference between such distances that means anything."""
    return SMALLEST_SCALE * max(distances.median().item(), SMALLEST_DISTANCE)


class WhitenedNeighbours(Component, type_name="whitened_neighbours"):
    """[B, F] -> [B], the log of the mean distance to the nearest normal images, by direction."""

    centre: Tensor  # [F]
    projection: Tensor  # [P, F]
    bank: Tensor  # [N, P], unit vectors
    nearest: int = 5
    offset: float = 1e-4  # added to a squared distance, since the root is steep at zero

    @classmethod
    def fit(cls, features: Tensor, members_an_entry: int = 1) -> Self:
        """Half-whitens: the main directions should count for more, but not drown the rest.

        With several `members_an_entry`, each entry is the centroid of at least that many images.
        """
        members = features[:BANK_IMAGES].double()
        centre = members.mean(0)
        variances, axes = torch.linalg.eigh(torch.atleast_2d(members.T.cov()))
        scales = (variances + 0.01 * variances.mean() + 1e-12) ** -0.25
        projection = (axes * scales)[:, -BANK_FEATURES:]
        if members_an_entry == 1:
            bank = functional.normalize((members - centre) @ projection)
            return cls(centre=centre, projection=projection.T, bank=bank)
        directions = functional.normalize((features - centre) @ projection)
        parts = balanced_clusters(directions, members_an_entry)
        bank = functional.normalize(torch.stack([directions[part].mean(0) for part in parts]))
        return cls(centre=centre, projection=projection.T, bank=bank, nearest=min(2, len(bank)))

    def forward(self, features: Tensor) -> Tensor:
        directions = functional.normalize(linear(features - self.centre, self.projection))
        cosines = linear(directions, self.bank).topk(self.nearest).values
        squares = torch.rsub(cosines, 2 + self.offset, alpha=2)
        return squares.clamp_(min=self.offset / 2).sqrt_().mean(1).log_()  # a cosine may round up


class MemoryBank(Component, type_name="memory_bank"):
    """[..., F] -> [...], the mean cosine distance to the nearest entries."""

    centre: Tensor  # [F]
    bank: Tensor  # [N, F], unit vectors
    nearest: int

    @classmethod
    def fit(
        cls, features: Tensor, groups: Tensor, count: int, nearest: int, *, centred: bool
    ) -> tuple[Self, Tensor]:
        """Also returns the distances of the first `count`, each to the entries of other groups."""
        centre = features.mean(0) * centred
        bank = functional.normalize(features - centre)
        same = groups[:count, None] == groups
        nearest = min(nearest, int((~same).sum(1).min()))
        cosines = (bank[:count].double() @ bank.double().T).masked_fill_(same, -1)
        distances = 1 - cosines.topk(nearest).values.mean(1)
        return cls(centre=centre, bank=bank, nearest=nearest), distances.float()

    def extended(self, features: Tensor) -> Self:
        """Each new entry is repeated, so that it can be all of an image's nearest."""
        new = functional.normalize(features.to(self.centre) - self.centre)
        return self.changed(bank=torch.cat([self.bank, new.repeat(self.nearest, 1)]))

    def forward(self, features: Tensor) -> Tensor:
        directions = functional.normalize(features - self.centre, dim=-1).to(features.dtype)
        # The product subtracts the 1 before it rounds; bfloat16 is too coarse for a cosine near 1.
        less_one = directions.new_full([len(self.bank)], -1)
        gaps = linear(directions, self.bank.to(features.dtype), less_one)
        best = gaps.amax(-1, keepdim=True) if self.nearest == 1 else gaps.topk(self.nearest).values
        return -best.float().mean(-1)
