"""A memory bank of normal patches, and the distance to it that discounts normal variation."""

from collections.abc import Callable, Iterator, Sequence
from typing import Self

import torch
from torch import Tensor

from avoid_kernels import nearest_rows

from ...models.component import Component
from ...models.linear import linear
from ...runtime.progress import progress_bar
from ...scorers.base import LARGEST
from .coreset import greedy_coreset
from .projection import principal_axes, whitened_left_out

AXES = 160
FEWEST_ENTRIES, BANK_PATCHES, MOST_ADDED = 64, 12288, 2048
PATCHES_PER_ENTRY = 4  # at least, so that an entry is a mean and has less noise than a patch
CANDIDATES, AXES_SAMPLE = 1 << 18, 1 << 16  # patches, at most


class PatchBank(Component, type_name="patch_bank"):
    """[..., F] -> [...], the Mahalanobis length of a patch's residual from its nearest entry.

    The entries are centroids: a greedy coreset covers rare patches as well as common ones, and each
    of its points then moves to the mean of the patches nearest to it. The residuals' covariance is
    that of normal patches, so a direction in which they often miss counts for little.
    """

    centre: Tensor  # [F]
    projection: Tensor  # [P, F]
    bank: Tensor  # [N, P]
    halves: Tensor  # [N], minus half of each entry's squared length
    whitener: Tensor  # [P, P]

    @classmethod
    def fit(
        cls, maps: Sequence[Tensor], groups: Tensor, count: int, device: torch.device
    ) -> tuple[Self, list[Tensor]]:
        """From feature maps [rows, columns, F]. Also returns the distances of the first `count`,
        each to a bank from which its group's patches were taken out."""
        centre, projection = (
            x.to(device) for x in principal_axes(_sample(maps, AXES_SAMPLE), AXES)
        )

        def points(index: int) -> Tensor:
            return linear(maps[index].to(device).flatten(0, 1).float() - centre, projection)

        candidates = _sample(maps, CANDIDATES, points)
        size = min(BANK_PATCHES, max(FEWEST_ENTRIES, len(candidates) // PATCHES_PER_ENTRY))
        cells = _Cells(candidates[greedy_coreset(candidates, size)])
        del candidates
        with progress_bar() as bar:
            for index in bar.track(range(len(maps)), description="Filling the memory bank"):
                cells.add(points(index))
            residuals = cells.residuals_left_out(points, groups, count)
            tracked = bar.track(residuals, count, description="Leaving each image out")
            whitener, lengths = whitened_left_out(iter(tracked), groups.tolist())
        bank = cls.of(centre, projection, cells.centroids(), whitener)
        return bank, [lengths[index].view(maps[index].shape[:2]) for index in range(count)]

    @classmethod
    def of(cls, centre: Tensor, projection: Tensor, bank: Tensor, whitener: Tensor) -> Self:
        halves = -0.5 * bank.square().sum(1)
        return cls(
            centre=centre, projection=projection, bank=bank, halves=halves, whitener=whitener
        )

    def extended(self, patches: Tensor) -> Self:
        """With centroids of these patches [n, F] as further entries."""
        points = self.project(patches.to(self.centre))
        count = min(MOST_ADDED, max(1, len(points) // 2))
        cells = _Cells(points[greedy_coreset(points, count)])
        cells.add(points)
        entries = torch.cat([self.bank, cells.centroids()])
        return self.of(self.centre, self.projection, entries, self.whitener)

    def project(self, patches: Tensor) -> Tensor:
        return linear(patches.float() - self.centre, self.projection)

    def forward(self, patches: Tensor) -> Tensor:
        points = self.project(patches.flatten(0, -2))
        residuals = points - self.bank[nearest_rows(points, self.bank, self.halves)]
        lengths: Tensor = linear(residuals, self.whitener).norm(dim=1)
        return lengths.view(patches.shape[:-1])


class _Cells:
    """Each image's patches, assigned to the nearest of some seeds."""

    def __init__(self, seeds: Tensor) -> None:
        self.seeds, self.halves = seeds, -0.5 * seeds.square().sum(1)
        self.sums, self.counts = torch.zeros_like(seeds), torch.zeros_like(self.halves)
        self.members: list[Tensor] = []

    def add(self, points: Tensor) -> None:
        self.members.append(cells := nearest_rows(points, self.seeds, self.halves))
        self.sums.index_add_(0, cells, points)
        self.counts += cells.bincount(minlength=len(self.seeds))

    def centroids(self) -> Tensor:
        return (self.sums / self.counts[:, None])[self.counts > 0]

    def residuals_left_out(
        self, points: Callable[[int], Tensor], groups: Tensor, count: int
    ) -> Iterator[tuple[int, Tensor]]:
        """For each of the first `count` images, group by group."""
        for group in dict.fromkeys(groups[:count].tolist()):
            sums, counts = self.sums.clone(), self.counts.clone()
            members = (groups == group).nonzero()[:, 0].tolist()
            for index in members:
                sums.index_add_(0, self.members[index], points(index), alpha=-1)
                counts -= self.members[index].bincount(minlength=len(counts))
            bank = sums.div_(counts.clamp(min=1)[:, None])
            halves = (-0.5 * bank.square().sum(1)).masked_fill_(counts == 0, -LARGEST / 2)
            for index in filter(lambda index: index < count, members):
                own = points(index)
                yield index, own - bank[nearest_rows(own, bank, halves)]


def _sample(
    maps: Sequence[Tensor], most: int, rows_of: Callable[[int], Tensor] | None = None
) -> Tensor:
    """At most about `most` patches, as many from each image."""
    generator, parts = torch.Generator().manual_seed(0), []
    for index in range(len(maps)):
        rows = rows_of(index) if rows_of else maps[index].flatten(0, 1).float()
        parts.append(rows[torch.randperm(len(rows), generator=generator)[: 1 + most // len(maps)]])
    return torch.cat(parts)
