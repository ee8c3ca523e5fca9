"""What a stream of scores adds up to, in memory that does not grow with it."""

import math
from typing import Any

import numpy as np
from scipy.special import kolmogorov

from ..data import Batch
from ..detection.detections import Detections
from .histogram import Histogram

KEPT = 24  # of the unreadable images
DRIFT_LEVEL = 0.01


class Tally:
    """`first` gives the method, the rule and the calibration. It may hold no image."""

    def __init__(self, first: Detections) -> None:
        self.calibration, self.method = first.calibration, first.method
        self.alpha, self.threshold = first.alpha, first.threshold
        self.normal = self.calibration.scores[self.method]
        self.scored = self.flagged = self.unreadable = 0
        self.errors: list[tuple[str, str]] = []
        self.ranks = np.zeros(len(self.normal) + 1, np.int64)
        self.histogram = Histogram(self.normal)

    def add(self, batch: Batch, found: Detections) -> None:
        self.scored += len(found)
        self.flagged += int(found.is_ood.sum())
        self.unreadable += len(batch.errors)
        self.errors += [(batch.names[place], why) for place, why in batch.errors.items()]
        del self.errors[KEPT:]
        np.add.at(self.ranks, np.searchsorted(self.normal, found.scores), 1)
        self.histogram.add(found.scores)

    def totals(self) -> dict[str, Any]:
        names = ("method", "alpha", "threshold", "scored", "flagged", "unreadable")
        return {name: getattr(self, name) for name in names}

    def drift_p_value(self) -> float:
        """Kolmogorov-Smirnov, of the scores against the calibration scores.

        That asks whether the p-values are uniform. They share one calibration set, whose own
        chance a one-sample test would mistake for drift once the stream is long.
        """
        normal = np.searchsorted(self.normal, self.normal, side="right") / len(self.normal)
        gap = np.abs(self.ranks.cumsum()[:-1] / self.scored - normal).max()
        return self._p_value_of(gap)

    def lines(self) -> list[str]:
        lines = ["No image was scored."]
        if self.scored:
            chance = self.scored * self.calibration.false_alarm_rate(self.alpha, self.method)
            lines = [
                f"Flagged {self.flagged:,} of {self.scored:,} images "
                f"({self.flagged / self.scored:.1%}) at alpha={self.alpha:.3g}; "
                f"chance alone would flag about {chance:,.1f}.",
                self._drift(),
            ]
        if self.unreadable:
            lines.append(f"Could not read {self.unreadable:,}; the error column says why.")
        return lines

    def _p_value_of(self, gap: float) -> float:
        return float(kolmogorov(gap / math.sqrt(1 / self.scored + 1 / self.calibration.groups)))

    def _drift(self) -> str:
        if self._p_value_of(1.0) >= DRIFT_LEVEL:
            return "There are too few images or calibration groups to test for drift."
        p_value = self.drift_p_value()
        evidence = f"p = {p_value:.2g}" if p_value >= 1e-6 else "p < 1e-6"
        if p_value >= DRIFT_LEVEL:
            return f"The set as a whole shows no clear drift from the normal images ({evidence})."
        return (
            f"The set as a whole has drifted from the normal images ({evidence}). If these are "
            "normal images from a changed source, calibrate or train on some of them."
        )
