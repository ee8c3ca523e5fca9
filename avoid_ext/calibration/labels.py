"""The user's word on which images belong together, as a number for each image."""

import os
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from torch.utils.data import DataLoader, RandomSampler, SubsetRandomSampler, WeightedRandomSampler

from ..data import Images, TrainingImages
from ..data.group_table import read_labels
from ..data.options import Input
from ..data.parts import Origin
from ..runtime.files import StrPath
from .grouping import Indices

SHUFFLING = (RandomSampler, SubsetRandomSampler, WeightedRandomSampler)
FEWEST_PATIENTS = 5  # fewer could not be split, so their frames go in runs
RUNS = 25  # in a set that is one long clip; only the frames at a cut have a neighbour across it

Groups = ArrayLike | Callable[[str], Hashable] | StrPath | None


class Named(NamedTuple):
    """The names of some images, which stand at `positions` among the `total` in `source`."""

    source: Images
    names: Sequence[str]
    origins: Sequence[Origin | None]
    total: int
    positions: Indices | None = None

    @classmethod
    def of(cls, source: Images, data: TrainingImages) -> "Named":
        return cls(source, data.names, data.origins, data.total, data.sampled)


def number_groups(groups: Groups, sets: Sequence[Named]) -> Indices | None:
    """For the training images and then any calibration images, whose groups must be known too."""
    if groups is None:
        return _from_origins(sets)
    for source in (Input.of(one.source).images for one in sets):
        if isinstance(source, DataLoader) and isinstance(source.sampler, SHUFFLING):
            raise ValueError("groups cannot be matched to the images of a DataLoader that shuffles")
    if callable(groups):
        labels = [
            _label(groups, name, Input.of(one.source).images) for one in sets for name in one.names
        ]
    elif isinstance(groups, str | os.PathLike):
        labels, by_name = read_labels(groups, [name for one in sets for name in one.names])
        labels = labels if by_name else _in_order(labels, sets)
    else:
        labels = _in_order(groups, sets)
    return np.unique(labels, return_inverse=True)[1]


def _from_origins(sets: Sequence[Named]) -> Indices | None:
    """A patient's images are one group, and so is each run of a clip's neighbouring frames."""
    if not any(origin for one in sets for origin in one.origins):
        return None
    origins = [x or Origin() for one in sets for x in one.origins or [None] * len(one.names)]
    by_patient = len({origin.patient for origin in origins} - {None}) >= FEWEST_PATIENTS
    run, frames = max(1, len(origins) // RUNS), Counter[str]()
    numbers: dict[Hashable, int] = {}
    labels = []
    for index, (clip, patient) in enumerate(origins):
        key: Hashable = index
        if by_patient and patient is not None:
            key = "patient", patient
        elif clip is not None:
            key = clip, frames[clip] // run
            frames[clip] += 1
        labels.append(numbers.setdefault(key, len(numbers)))
    return np.array(labels)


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
