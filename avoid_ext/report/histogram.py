"""A histogram of scores on an axis that is linear among the normal ones and logarithmic beyond."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..calibration.conformal import Scores

Floats = NDArray[np.float64]
STEP, REACH = 0.025, 100  # along the axis; no float32 score lies beyond that reach
MOST_BARS = 60


class Histogram:
    """Far outliers keep bars of their own, and the memory does not grow with the scores."""

    def __init__(self, normal: Scores) -> None:
        low, self.centre, high = np.quantile(normal.astype(float), [0.1, 0.5, 0.9])
        self.scale = max(high - low, 1e-3)
        self.normal, self.scored = self._counts(normal), self._counts(normal[:0])

    def add(self, scores: Scores) -> None:
        self.scored += self._counts(scores)

    def to_axis(self, scores: ArrayLike) -> Floats:
        return np.asarray(np.arcsinh((np.asarray(scores, float) - self.centre) / self.scale))

    def from_axis(self, places: ArrayLike) -> Floats:
        return np.asarray(self.centre + self.scale * np.sinh(places))

    def bars(self) -> tuple[Floats, Floats, Floats]:
        """The edges along the axis, and the percentages of normal and of scored images."""
        first, last = np.flatnonzero(self.normal + self.scored)[[0, -1]]
        bars = min(MOST_BARS, 10 + 2 * int(max(self.normal.sum(), self.scored.sum()) ** 0.5))
        width = -(-(last + 1 - first) // bars)
        starts = np.arange(first, last + 1, width)
        normal, scored = (
            100 * np.add.reduceat(counts, starts) / max(counts.sum(), 1)
            for counts in (self.normal, self.scored)
        )
        return STEP * np.append(starts, starts[-1] + width) - REACH, normal, scored

    def _counts(self, scores: Scores) -> NDArray[np.intp]:
        bins = ((self.to_axis(scores) + REACH) / STEP).astype(np.intp)
        return np.bincount(bins, minlength=round(2 * REACH / STEP))
