"""The user's word on which images belong together, as a number for each image."""

import os
from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from torch.utils.data import DataLoader, RandomSampler, SubsetRandomSampler, WeightedRandomSampler

from ..data import Images
from ..data.group_table import read_labels
from ..runtime.files import StrPath
from .grouping import Indices

SHUFFLING = (RandomSampler, SubsetRandomSampler, WeightedRandomSampler)

Groups = ArrayLike | Callable[[str], Hashable] | StrPath | None


class Named(NamedTuple):
    """The names of some images, which stand at `positions` among the `total` in `source`."""

    source: Images
    names: Sequence[str]
    total: int
    positions: Indices | None = None


def number_groups(groups: Groups, sets: Sequence[Named]) -> Indices | None:
    """For the training images and then any calibration images, whose groups must be known too."""
    if groups is None:
        return None
    for source, *_ in sets:
        if isinstance(source, DataLoader) and isinstance(source.sampler, SHUFFLING):
            raise ValueError("groups cannot be matched to the images of a DataLoader that shuffles")
    if callable(groups):
        labels = [_label(groups, name, one.source) for one in sets for name in one.names]
    elif isinstance(groups, str | os.PathLike):
        labels, by_name = read_labels(groups, [name for one in sets for name in one.names])
        labels = labels if by_name else _in_order(labels, sets)
    else:
        labels = _in_order(groups, sets)
    return np.unique(labels, return_inverse=True)[1]


def _label(function: Callable[[str], Hashable], name: str, source: Images) -> str:
    """A label that is a subfolder counts by its place in the set, so that train/anna and
    calibration/anna are one group."""
    label = function(name)
    if isinstance(source, str | os.PathLike) and isinstance(label, str | os.PathLike):
        return os.fspath(label).removeprefix(os.path.join(source, ""))
    return str(label)


def _in_order(groups: ArrayLike, sets: Sequence[Named]) -> list[str]:
    labels, totals = np.asarray(groups), [one.total for one in sets]
    if labels.shape != (sum(totals),):
        more = (
            f" and then for the {totals[-1]} calibration images, which may share no group with them"
        )
        raise ValueError(
            f"groups must hold one label for each of the {totals[0]} images"
            f"{more if len(sets) > 1 else ''}; got shape {labels.shape}"
        )
    parts = zip(np.split(labels, np.cumsum(totals)[:-1]), sets, strict=True)
    chosen = [part if one.positions is None else part[one.positions] for part, one in parts]
    return list(map(str, np.concatenate(chosen)))
