"""Keeps images together that are not independent, so that no split can part them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.cluster.hierarchy import DisjointSet

from ..data.subset import Subset
from ..runtime.seeds import seeded
from .duplicates import Duplicates, find_duplicates

# Near-copies bind images into a group up to this share of the set. A longer scene, such as a day
# from a fixed camera, is cut into consecutive runs, so only the frames at a cut have a near-copy
# across it. And a blank frame that every patient has must not make one patient of them all.
LARGEST_BOND = 0.05

Indices = NDArray[np.intp]


@dataclass(frozen=True)
class Grouping:
    """Labels for each image, each array [N].

    Attributes:
        original: shared by copies of one picture.
        picture: the same, but also by the exact copies of a picture that recurs.
        run: shared by near-copies, which never appear in two parts of a split.
        group: shared by images that go to a part together. The run, unless the user knows more.
        recurring: shared by the images of a picture that recurs, and -1 for all others.
    """

    original: Indices
    picture: Indices
    run: Indices
    group: Indices
    recurring: Indices

    def without_copies(self, indices: Indices) -> Indices:
        """One image out of each set of copies among `indices`, in the same order."""
        return indices[np.sort(np.unique(self.original[indices], return_index=True)[1])]

    def count_pictures(self, indices: Indices) -> int:
        return len(np.unique(self.picture[indices]))

    def count_duplicates(self, count: int) -> int:
        """How many of the first `count` images repeat an earlier one."""
        return count - len(np.unique(self.picture[:count]))

    def one_of_each_picture(self, indices: Indices) -> Indices:
        """`without_copies`, which also drops the exact copies of a picture that recurs."""
        return indices[np.sort(np.unique(self.picture[indices], return_index=True)[1])]

    def apart_from(self, indices: Indices, others: Indices) -> Indices:
        """Those of `indices` that share neither a run nor a group with any of `others`."""
        run, group = (np.isin(label[indices], label[others]) for label in (self.run, self.group))
        return indices[~(run | group)]


def group_images(
    sets: Sequence[Subset],
    labels: Indices | None,
    seed: int,
    *,
    deduplicate: bool = True,
    any_exposure: bool = False,
) -> Grouping:
    """Joins the duplicates in all sets to the user's `labels` for them."""
    each = np.arange(sum(map(len, sets)))
    found = (
        find_duplicates(sets, seeded(seed), any_exposure)
        if deduplicate
        else Duplicates(each, each, each, -np.ones_like(each))
    )
    group = run = _runs(found)
    if labels is not None:
        group = _join_groups(labels, run)
    return Grouping(found.original, found.picture, run, group, found.recurring)


def split(grouping: Grouping, indices: Indices, sizes: Sequence[int], seed: int) -> list[Indices]:
    """Deals whole groups at random: parts of about `sizes` distinct images, and then the rest.

    Each part is shuffled and holds its copies too. A run that several groups share stays in the
    last part that has it, and is left out of the others.
    """
    random = np.random.default_rng(seed)
    distinct = grouping.without_copies(indices)
    weights = np.bincount(grouping.group[distinct], minlength=grouping.group.max() + 1)
    waiting = random.permutation(np.flatnonzero(weights))
    if len(waiting) <= len(sizes):
        raise ValueError(f"at least {len(sizes) + 1} groups are needed, got {len(waiting)}")
    # Filling a part with a group that outweighs it would starve the others.
    waiting = waiting[np.argsort(weights[waiting] > max(sizes), kind="stable")]
    part_of_group = np.full(len(weights), len(sizes))
    for index, size in enumerate(sizes):
        enough = int(np.searchsorted(np.cumsum(weights[waiting]), size)) + 1
        taken = min(enough, len(waiting) - (len(sizes) - index))
        part_of_group[waiting[:taken]], waiting = index, waiting[taken:]

    shuffled = random.permutation(indices)
    part, run = part_of_group[grouping.group[shuffled]], grouping.run[shuffled]
    home = np.zeros(run.max() + 1, np.intp)
    np.maximum.at(home, run, part)
    return [shuffled[(part == index) & (home[run] == index)] for index in range(len(sizes) + 1)]


def _runs(duplicates: Duplicates) -> Indices:
    """Each scene, cut after every so many of its distinct images."""
    count = len(duplicates.scene)
    distinct = duplicates.original == np.arange(count)
    order = np.argsort(duplicates.scene, kind="stable")
    before = np.cumsum(distinct[order]) - distinct[order]
    scenes = duplicates.scene[order]
    place = np.empty(count, np.intp)
    place[order] = before - before[np.searchsorted(scenes, scenes)]
    piece = place[duplicates.original] // max(1, int(LARGEST_BOND * distinct.sum()))
    return np.unique(duplicates.scene * count + piece, return_inverse=True)[1]


def _join_groups(labels: Indices, run: Indices) -> Indices:
    """Merges the user's groups that share a run, while they stay small."""
    sizes = np.bincount(labels)
    _, first, inverse = np.unique(run, return_index=True, return_inverse=True)
    bonds = np.stack([labels, labels[first[inverse]]], axis=1)
    merged = DisjointSet(range(len(sizes)))
    for pair in np.unique(bonds[bonds[:, 0] != bonds[:, 1]], axis=0).tolist():
        roots = list({merged[label] for label in pair})
        if (total := sizes[roots].sum()) <= LARGEST_BOND * len(labels):
            merged.merge(*pair)
            sizes[roots] = total
    return np.array([merged[label] for label in range(len(sizes))])[labels]
