"""Divides normal images into those that train, those that check, and those that calibrate."""

from dataclasses import dataclass, replace

import numpy as np

from ..data.subset import Subset
from .grouping import Grouping, Indices, split

FEWEST_IMAGES = 100
FEWEST_IN_A_PART = 10
SHARE = 0.2  # for each of the held-out and calibration parts
LARGEST_PART = 2000
LARGEST_REFERENCE = 8000
OVERLAPPING = "calibration must hold other images and groups than those that are fitted"


@dataclass(frozen=True)
class Splits:
    """Every part is shuffled, and only `train` holds copies.

    Attributes:
        train: what the VAE is trained on.
        reference: a bounded sample of `train`, for everything else that is fitted.
        held_out: stops the training, and shows how far new normal images stray from `reference`.
        calibration: turns scores into p-values, and does nothing else. May be empty.
        calibration_groups: each calibration image's group.
        reference_groups, held_out_groups: likewise.
        reference_pictures: the `Grouping.recurring` of each reference image.
    """

    train: Subset
    reference: Subset
    held_out: Subset
    calibration: Subset
    calibration_groups: Indices
    reference_groups: Indices
    held_out_groups: Indices
    reference_pictures: Indices

    def shortened(self, limit: int, *, calibration: bool) -> "Splits":
        """At most `limit` held-out images, for a short time budget; the other parts in step."""
        some = slice(limit if calibration else None)
        return replace(
            self,
            reference=self.reference.select(slice(limit * LARGEST_REFERENCE // LARGEST_PART)),
            held_out=self.held_out.select(slice(limit)),
            calibration=self.calibration.select(some),
            calibration_groups=self.calibration_groups[some],
        )


def split_for_fitting(
    images: Subset, given: Subset | None, grouping: Grouping, seed: int, *, seen: bool
) -> Splits:
    """`given` holds the user's calibration images. `seen`: the VAE may know `images` already."""
    own, extra = np.split(np.arange(len(grouping.group)), [len(images)])
    check_enough("fitting", FEWEST_IMAGES, grouping.count_pictures(own), len(images))
    # What is on both sides leaves the side that can spare it.
    if seen:
        extra = grouping.apart_from(extra, own)
    else:
        own = grouping.apart_from(own, extra)
    distinct = len(grouping.without_copies(own))
    if given is not None and (not len(extra) or distinct < FEWEST_IMAGES * (1 - SHARE)):
        raise ValueError(OVERLAPPING)

    size = min(int(SHARE * distinct), LARGEST_PART)
    if given is None and not seen:
        calibration, held_out, train = split(grouping, own, [size, size], seed)
        return _collect(images, grouping, train, held_out, calibration)
    held_out, train = split(grouping, own, [size], seed)
    extra = grouping.without_copies(extra)
    return replace(
        _collect(images, grouping, train, held_out, extra[:0]),
        calibration=(images if given is None else given).select(extra - len(images)),
        calibration_groups=grouping.group[extra],
    )


def split_for_refitting(images: Subset, grouping: Grouping, seed: int) -> Splits:
    """Up to half of the images refit `joint`, and the rest calibrate."""
    everything = np.arange(len(images))
    distinct = len(grouping.without_copies(everything))
    sizes = [min(distinct * 3 // 10, LARGEST_REFERENCE), min(distinct // 5, LARGEST_PART)]
    return _collect(images, grouping, *split(grouping, everything, sizes, seed))


def check_enough(job: str, needed: int, distinct: int, count: int) -> None:
    message = f"{job} needs at least {needed} distinct images, and found {distinct}"
    if distinct < needed <= count:
        raise ValueError(
            f"{message} among {count}, the rest being copies or near-copies; if new images will "
            "repeat these too, pass deduplicate=False (--no-deduplicate)"
        )
    if distinct < needed:
        raise ValueError(message)


def _collect(
    images: Subset, grouping: Grouping, train: Indices, held_out: Indices, calibration: Indices
) -> Splits:
    reference, held_out, calibration = map(grouping.without_copies, (train, held_out, calibration))
    if len(train) and min(len(reference), len(held_out)) < FEWEST_IN_A_PART:
        raise ValueError(
            f"the groups are too few or too uneven: they leave {len(reference)} images to train on "
            f"and {len(held_out)} to hold out, and each part needs {FEWEST_IN_A_PART}"
        )
    return Splits(
        train=images.select(train),
        reference=images.select(reference[:LARGEST_REFERENCE]),
        held_out=images.select(held_out[:LARGEST_PART]),
        calibration=images.select(calibration),
        calibration_groups=grouping.group[calibration],
        reference_groups=grouping.group[reference],
        held_out_groups=grouping.group[held_out],
        reference_pictures=grouping.recurring[reference],
    )
