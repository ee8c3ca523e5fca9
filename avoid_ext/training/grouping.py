"""Keeps images together that are not independent, so that no split can part them."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .duplicates import connect, find_duplicates
from .loop import seeded
from .subset import Subset

# A scene is kept whole up to this share of the distinct images. A longer one, such as a day from a
# fixed camera, is cut into consecutive runs: only the frames at a cut then have a near-copy across.
LONGEST_SCENE = 0.05

Indices = NDArray[np.intp]
Groups = ArrayLike | Callable[[str], Hashable] | None


@dataclass(frozen=True)
class Grouping:
    """Both arrays are [N].

    Attributes:
        group: a label shared by images that must stay on one side of every split.
        original: a label shared by copies of one picture.
    """

    group: Indices
    original: Indices

    def without_copies(self, indices: Indices) -> Indices:
        """One image out of each set of copies among `indices`, in the same order."""
        return indices[np.sort(np.unique(self.original[indices], return_index=True)[1])]


def labels_of(groups: Groups, names: Sequence[str]) -> ArrayLike | None:
    return [str(groups(name)) for name in names] if callable(groups) else groups


def group_images(sets: Sequence[Subset], groups: ArrayLike | None, seed: int) -> Grouping:
    """Joins the duplicates found in all sets to the `groups` that the user gives for the first."""
    count = sum(map(len, sets))
    everything = np.arange(count)
    labels = [] if groups is None else [_check_groups(groups, len(sets[0]))]
    duplicates = find_duplicates(sets, seeded(seed))
    distinct = duplicates.original == everything

    # Each distinct image's place within its scene, and from that its run.
    order = np.argsort(duplicates.scene, kind="stable")
    before = np.cumsum(distinct[order]) - distinct[order]
    scenes = duplicates.scene[order]
    run = np.empty(count, np.intp)
    longest = max(1, int(LONGEST_SCENE * distinct.sum()))
    run[order] = (before - before[np.searchsorted(scenes, scenes)]) // longest
    labels.append(duplicates.scene * count + run[duplicates.original])

    links = [np.stack([everything[: len(label)], _first_with_label(label)]) for label in labels]
    return Grouping(connect(np.concatenate(links, axis=1), count), duplicates.original)


def split(grouping: Grouping, indices: Indices, sizes: Sequence[int], seed: int) -> list[Indices]:
    """Deals whole groups at random: parts of about `sizes` distinct images, and then the rest.

    Each part is shuffled and holds its copies too.
    """
    random = np.random.default_rng(seed)
    weights = np.bincount(grouping.group[grouping.without_copies(indices)])
    waiting = random.permutation(np.flatnonzero(weights))
    if len(waiting) <= len(sizes):
        raise ValueError(
            f"at least {len(sizes) + 1} groups are needed, and these images form {len(waiting)}; "
            "groups that share a duplicate count as one"
        )
    # Filling a part with a group that outweighs it would starve the others.
    waiting = waiting[np.argsort(weights[waiting] > max(sizes), kind="stable")]
    part = np.full(len(weights), len(sizes))
    for index, size in enumerate(sizes):
        enough = int(np.searchsorted(np.cumsum(weights[waiting]), size)) + 1
        taken = min(enough, len(waiting) - (len(sizes) - index))
        part[waiting[:taken]], waiting = index, waiting[taken:]
    shuffled = random.permutation(indices)
    return [shuffled[part[grouping.group[shuffled]] == index] for index in range(len(sizes) + 1)]


def _check_groups(groups: ArrayLike, count: int) -> NDArray[Any]:
    labels = np.asarray(groups)
    if labels.shape != (count,):
        raise ValueError(
            f"groups must hold one label for each of the {count} images, got shape {labels.shape}"
        )
    return labels.astype(str) if labels.dtype == object else labels


def _first_with_label(labels: NDArray[Any]) -> Indices:
    _, first, inverse = np.unique(labels, return_index=True, return_inverse=True)
    return first[inverse]
