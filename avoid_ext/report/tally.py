"""What a stream of scores adds up to, in memory that does not grow with it."""

from dataclasses import asdict
from typing import Any

from ..calibration.drift import DriftTest
from ..calibration.repeats import signatures
from ..data import Batch
from ..detection.detections import Detections
from .histogram import Histogram

KEPT = 24  # of the unreadable images


class Tally:
    """`first` gives the method, the rule and the calibration. It may hold no image."""

    def __init__(self, first: Detections) -> None:
        self.calibration, self.method = first.calibration, first.method
        self.alpha, self.threshold = first.alpha, first.threshold
        self.scored = self.flagged = self.unreadable = 0
        self.errors: list[tuple[str, str]] = []
        self.histogram = Histogram(self.calibration.of(self.method))
        self.drift = DriftTest(self.calibration, self.method)

    def add(self, batch: Batch, found: Detections) -> None:
        self.scored += len(found)
        self.flagged += int(found.is_ood.sum())
        self.unreadable += len(batch.errors)
        self.errors += [(batch.names[place], why) for place, why in batch.errors.items()]
        del self.errors[KEPT:]
        self.histogram.add(found.scores)
        surprises = found.surprises if found.is_explained else None
        self.drift.add(found.scores, signatures(batch.runs), surprises)

    def totals(self) -> dict[str, Any]:
        names = ("method", "alpha", "threshold", "scored", "flagged", "unreadable")
        return {name: getattr(self, name) for name in names} | {
            "drift": asdict(self.drift.result())
        }

    def lines(self) -> list[str]:
        lines = ["No image was scored."]
        if self.scored:
            places = len(self.calibration.of(self.method)) + 1
            chance = self.scored * int(self.alpha * places + 1e-9) / places
            lines = [
                f"Flagged {self.flagged:,} of {self.scored:,} images "
                f"({self.flagged / self.scored:.1%}) at alpha={self.alpha:.3g}; "
                f"chance alone would flag about {chance:,.1f}.",
                str(self.drift.result()),
            ]
        if self.unreadable:
            lines.append(f"Could not read {self.unreadable:,}; the error column says why.")
        return lines
