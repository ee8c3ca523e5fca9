"""Keeps images together that are not independent, so that no split can part them."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.cluster.hierarchy import DisjointSet

from .duplicates import Duplicates, find_duplicates
from .loop import seeded
from .subset import Subset

# Near-copies bind images into a group up to this share of the set. A longer scene, such as a day
# from a fixed camera, is cut into consecutive runs, so only the frames at a cut have a near-copy
# across it. And a blank frame that every patient has must not make one patient of them all.
LARGEST_BOND = 0.05

Indices = NDArray[np.intp]
Groups = ArrayLike | Callable[[str], Hashable] | None


@dataclass(frozen=True)
class Grouping:
    """Three labels for each image, each array [N].

    Attributes:
        original: shared by copies of one picture.
        run: shared by near-copies, which never appear in two parts of a split.
        group: shared by images that go to a part together. The run, unless the user knows more.
    """

    original: Indices
    run: Indices
    group: Indices

    def without_copies(self, indices: Indices) -> Indices:
        """One image out of each set of copies among `indices`, in the same order."""
        return indices[np.sort(np.unique(self.original[indices], return_index=True)[1])]


def labels_of(groups: Groups, names: Sequence[str]) -> ArrayLike | None:
    return [str(groups(name)) for name in names] if callable(groups) else groups


def group_images(sets: Sequence[Subset], groups: ArrayLike | None, seed: int) -> Grouping:
    """Joins the duplicates found in all sets to the `groups` that the user gives for the first."""
    labels = None if groups is None else _number_labels(groups, len(sets[0]))
    duplicates = find_duplicates(sets, seeded(seed))
    run = _runs(duplicates)
    if labels is None:
        return Grouping(duplicates.original, run, run)
    own, others = np.split(run, [len(labels)])
    group = np.concatenate([_join_groups(labels, own), len(labels) + others])
    return Grouping(duplicates.original, run, group)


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


def _number_labels(groups: ArrayLike, count: int) -> Indices:
    labels = np.asarray(groups)
    if labels.shape != (count,):
        raise ValueError(
            f"groups must hold one label for each of the {count} images, got shape {labels.shape}"
        )
    return np.unique(labels.astype(str) if labels.dtype == object else labels, return_inverse=True)[
        1
    ]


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
