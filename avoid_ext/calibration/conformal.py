"""Split-conformal decisions: where a score ranks among those of unseen normal images."""

import math
import warnings
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Scores = NDArray[np.float32]
MAP_PEAK = "map peak"
UNCALIBRATED = (
    "p-values need normal images that the VAE has never seen: "
    "pass them to fit(..., calibration=) or to calibrate()"
)
MOST_FAILURES = 0.01  # of the images


def without_failures(name: str, scores: Scores) -> Scores:
    """A scorer gives the lowest float where its arithmetic fails. As a threshold, that would let
    every image pass."""
    sound = np.abs(scores) < np.finfo(np.float32).max
    if failures := len(scores) - np.count_nonzero(sound):
        problem = f"{failures:,} of {len(scores):,} normal images give NaN or infinity in {name}"
        if failures > MOST_FAILURES * len(scores):
            raise ValueError(
                f"{problem}, so no threshold can be set; check any VAE of your own on them, or "
                "try precision='float32'"
            )
        warnings.warn(f"{problem}; they set no threshold, and their like is flagged", stacklevel=1)
    return scores[sound]


@dataclass(frozen=True)
class Calibration:
    """The scores of n normal images, each from a model that had not seen it.

    Attributes:
        scores: ascending, for each method, for each kind of evidence (minus its surprise), and
            for MAP_PEAK (minus the highest value of the map). With camera images the paper's
            methods have fewer than `joint`, since the VAE cannot leave an image out.
        groups: how many of `joint`'s images are independent of one another.
        spacing: how far apart independent normal images are, by which drift tells repeats.
        approximate: whether the scores come from leaving each training image out in turn.
    """

    scores: Mapping[str, Scores]
    groups: int
    spacing: float = 0.0
    approximate: bool = False

    def __len__(self) -> int:
        return len(self.scores["joint"])

    @property
    def smallest_alpha(self) -> float:
        return self.smallest_alpha_of("joint")

    def smallest_alpha_of(self, method: str) -> float:
        return 1 / (len(self.of(method)) + 1)

    def of(self, name: str) -> Scores:
        if name not in self.scores:
            raise ValueError(UNCALIBRATED)
        return self.scores[name]

    def p_values(self, name: str, scores: Scores) -> NDArray[np.float64]:
        """(1 + normal scores at or below the score) / (n + 1).

        On normal images P(p <= alpha) is floor(alpha (n + 1)) / (n + 1), or less if scores tie.
        """
        normal = self.of(name)
        return (1 + np.searchsorted(normal, scores, side="right")) / (len(normal) + 1)

    def rank(self, alpha: float, method: str = "joint") -> int:
        """floor(alpha (n + 1)). Refuses an alpha at which nothing could ever be flagged."""
        if not 0 < alpha < 1:
            raise ValueError(f"alpha must lie between 0 and 1, got {alpha}")
        count = len(self.of(method))
        if alpha < 1 / (count + 1):
            raise ValueError(
                f"alpha={alpha:g} needs at least {math.ceil(1 / alpha) - 1} calibration images, "
                f"and this detector has {count}, enough for alpha >= 1/{count + 1}; "
                "fit with calibration= (--calibration), or calibrate on more normal images"
            )
        return int(np.count_nonzero(np.arange(1, count + 1) / (count + 1) <= alpha))

    def threshold(self, method: str, alpha: float) -> float:
        """Scores below this are flagged."""
        return float(self.of(method)[self.rank(alpha, method) - 1])

    def false_alarm_rate(self, alpha: float, method: str = "joint") -> float:
        """The share of normal images flagged, on average over calibration sets."""
        return self.rank(alpha, method) / (len(self.of(method)) + 1)

    def false_alarm_range(self, alpha: float) -> tuple[float, float]:
        """Where that share falls for nine calibration sets in ten.

        For independent images it is Beta(k, n + 1 - k), with k = floor(alpha (n + 1)). Images of
        one group are not independent, so the variance is that of one image from each group.
        """
        from scipy.special import betaincinv

        mean, weight = self.false_alarm_rate(alpha), self.groups + 1
        low, high = betaincinv(mean * weight, (1 - mean) * weight, [0.05, 0.95])
        return float(low), float(high)
