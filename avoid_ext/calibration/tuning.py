"""A threshold in the gap between normal images and a few known defects."""

from dataclasses import dataclass

import numpy as np

from .conformal import Scores


@dataclass(frozen=True)
class Tuning:
    """Of `defects` known ones and `normal` calibration images, so many are below `threshold`."""

    threshold: float
    defects: int
    defects_flagged: int
    normal: int
    normal_flagged: int

    @classmethod
    def count(cls, threshold: float, normal: Scores, defects: Scores) -> "Tuning":
        below = (int(np.count_nonzero(x < np.float64(threshold))) for x in (defects, normal))
        return cls(threshold, len(defects), next(below), len(normal), next(below))

    @property
    def false_alarm_rate(self) -> float:
        """The most to expect: a new normal image is as likely to fall in any gap as in another."""
        return (self.normal_flagged + 1) / (self.normal + 1)

    @property
    def detection_rate(self) -> float:
        """Likewise the least to expect, of defects like the known ones."""
        return self.defects_flagged / (self.defects + 1)

    def __str__(self) -> str:
        return (
            f"The saved threshold is {self.threshold:.4g}. It flags {self.defects_flagged:,} of "
            f"{self.defects:,} known defects and {self.normal_flagged:,} of {self.normal:,} normal "
            f"images, so expect at most {self.false_alarm_rate:.1%} of normal images to be "
            f"flagged, and at least {self.detection_rate:.0%} of defects like those."
        )


def tune(normal: Scores, defects: Scores) -> Tuning:
    """Takes the gap at which the shares of missed defects and of false alarms add up to least.

    Within that gap it takes the middle on a scale that is logarithmic far from the normal images,
    so that a few gross defects do not let every subtler one pass.
    """
    if not len(defects):
        raise ValueError("there are no defects to tune on")
    edges = np.unique(np.concatenate([normal, defects]).astype(float))
    caught, alarms = (
        np.searchsorted(np.sort(x), edges, "right") / len(x) for x in (defects, normal)
    )
    best = int((caught - alarms).argmax())
    if caught[best] <= alarms[best] or alarms[best] > 0.5:
        raise ValueError(
            f"the {len(defects):,} defects score about as high as normal images do, so no "
            "threshold separates them; the detector does not see what is wrong with them"
        )
    low, centre, high = np.quantile(normal.astype(float), [0.1, 0.5, 0.9])
    scale = max(high - low, 1e-3)
    middle = np.arcsinh((edges[best : best + 2] - centre) / scale).mean()
    return Tuning.count(float(centre + scale * np.sinh(middle)), normal, defects)
