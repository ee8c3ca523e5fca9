"""The few images of a stream that a report shows."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from ..data import Batch
from ..data.records import within
from ..data.views import view
from ..detection.detections import Detections

MOST_UNUSUAL, MOST_BORDERLINE = 24, 4  # the second on each side of the threshold
KEPT_PIXELS = 1 << 20


@dataclass(frozen=True)
class Shown:
    """Row `row` of `found`. `checksum` is of the pixels as the model read them."""

    found: Detections
    row: int
    pixels: Tensor
    checksum: int

    @property
    def score(self) -> float:
        return float(self.found.scores[self.row])


def checksum(image: Tensor) -> int:
    return zlib.crc32(image.contiguous().numpy().data)


class Gallery:
    """Each list is in order of score.

    Attributes:
        unusual: the flagged images with the lowest scores.
        just_flagged, just_passed: those nearest to the threshold.
    """

    def __init__(self) -> None:
        self.unusual: list[Shown] = []
        self.just_flagged: list[Shown] = []
        self.just_passed: list[Shown] = []

    def add(self, batch: Batch, found: Detections) -> None:
        self.choose(batch.images, found)

    def choose(self, images: Sequence[Tensor], found: Detections) -> None:
        """Of images with one score, as copies have, the first stands for all."""
        order = np.unique(found.scores, return_index=True)[1]
        flagged, passed = order[found.is_ood[order]], order[~found.is_ood[order]]

        def merged(kept: list[Shown], rows: NDArray[np.intp], best: slice) -> list[Shown]:
            scores = [shown.score for shown in kept] + found.scores[rows[best]].tolist()
            candidates: list[Shown | int] = [*kept, *rows[best].tolist()]
            chosen = (candidates[place] for place in np.argsort(scores, kind="stable")[best])
            return [_shown(found, x, images[x]) if isinstance(x, int) else x for x in chosen]

        self.unusual = merged(self.unusual, flagged, slice(MOST_UNUSUAL))
        self.just_flagged = merged(self.just_flagged, flagged, slice(-MOST_BORDERLINE, None))
        self.just_passed = merged(self.just_passed, passed, slice(MOST_BORDERLINE))


def _shown(found: Detections, row: int, image: Tensor) -> Shown:
    size = within((image.shape[1], image.shape[2]), (1, KEPT_PIXELS))
    return Shown(found, row, view(image[None], size)[0].clone(), checksum(image))
