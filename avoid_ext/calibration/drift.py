"""Whether a set of images as a whole still comes from the source of the calibration images."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.special import bdtrc, betaln, gammaln, kolmogorov, logsumexp
from torch import Tensor

from .conformal import Calibration, Scores
from .repeats import Repeats

LEVEL = 0.01  # the share of clean sets that may alarm
# How the tests share that level: the whole distribution, the images that are far beyond every
# normal one, and the numbers flagged at some alphas, of which zero stands for the smallest.
SHARE_OF_WHOLE, SHARE_OF_FAR, SHARES_OF_TAILS = 0.3, 0.1, {0.0: 0.4, 0.01: 0.1, 0.05: 0.1}
# Below the normal median, in distances from there to the normal 1% quantile. A gross image counts
# every time that it is repeated. One normal image in 1 / FAR_RATE is taken to be far, at most.
GROSS, FAR, FAR_RATE = 5.0, 20.0, 1e-3


@dataclass(frozen=True)
class Drift:
    """`print` gives it in words.

    Attributes:
        drifted: whether `p_value` is below 0.01.
        cause: the kind of evidence that has moved most; None without drift, or without evidence.
        images: how many counted. An image that only repeats a normal one does not.
        testable: whether there were enough of them, and of calibration groups, to find any drift.
    """

    drifted: bool
    p_value: float
    cause: str | None
    images: int
    testable: bool

    def __str__(self) -> str:
        evidence = f"p = {self.p_value:.2g}" if self.p_value >= 1e-6 else "p < 1e-6"
        if self.drifted:
            cause = f", most of all in the evidence '{self.cause}'" if self.cause else ""
            return (
                f"The set as a whole has drifted from the normal images ({evidence}){cause}. If "
                "these are normal images from a changed source, run calibrate on some of them."
            )
        if not self.testable:
            return "There are too few different images or calibration groups to test for drift."
        return f"The set as a whole shows no clear drift from the normal images ({evidence})."


class DriftTest:
    """Takes a stream a batch at a time, in memory that does not grow with it.

    Every test is of two samples. All images share one calibration set, whose own chance a test of
    their p-values alone would mistake for drift once the stream is long.
    """

    def __init__(self, calibration: Calibration, method: str) -> None:
        self.calibration, self.normal = calibration, calibration.of(method)
        self.groups = min(calibration.groups, len(self.normal))
        self.repeats = Repeats(calibration.spacing)
        low, median = np.quantile(self.normal.astype(float), [0.01, 0.5])
        self.gross, self.far = (median - x * max(median - low, 1.0) for x in (GROSS, FAR))
        self.below, self.at_or_below = np.zeros((2, len(self.normal) + 1), np.int64)
        self.far_images = 0
        self.surprises: dict[str, float] = {}

    def add(
        self,
        scores: Scores,
        signatures: Tensor | None = None,
        surprises: Mapping[str, Scores] | None = None,
    ) -> None:
        """Without `signatures`, the images are taken to be independent."""
        counted = np.ones(len(scores), bool)
        if signatures is not None:
            counted = self.repeats.are_new(signatures) | (scores < self.gross)
        np.add.at(self.below, np.searchsorted(self.normal, scores[counted], "left"), 1)
        np.add.at(self.at_or_below, np.searchsorted(self.normal, scores[counted], "right"), 1)
        self.far_images += int(np.count_nonzero(scores < self.far))
        for name, values in (surprises or {}).items():
            self.surprises[name] = self.surprises.get(name, 0) + values[counted].sum(dtype=float)

    def result(self) -> Drift:
        count = int(self.below.sum())
        if not count:
            return Drift(False, 1.0, None, 0, False)
        p_value = min(
            self._p_value(self.below, self.at_or_below),
            bdtrc(self.far_images - 1, count, FAR_RATE) / SHARE_OF_FAR if self.far_images else 1,
        )
        worst = np.zeros_like(self.below)
        worst[0] = count
        moved = {
            name: abs(total / count + self.calibration.of(name).mean(dtype=float))
            for name, total in self.surprises.items()
        }
        drifted = bool(p_value < LEVEL)
        cause = max(moved, key=moved.__getitem__) if drifted and moved else None
        return Drift(drifted, float(p_value), cause, count, self._p_value(worst, worst) < LEVEL)

    def _p_value(self, below: NDArray[np.int64], at_or_below: NDArray[np.int64]) -> float:
        """Each array counts the images that have so many normal scores below, or at or below."""
        count, size = int(below.sum()), len(self.normal)
        normal = np.searchsorted(self.normal, self.normal, side="right") / size
        gaps = below.cumsum()[:-1] / count - normal
        # Leave-one-out scores err on the low side, so scoring higher than they did is no drift.
        gap = gaps.max() if self.calibration.approximate else np.abs(gaps).max()
        tests = [kolmogorov(max(gap, 0) / math.sqrt(1 / count + 1 / self.groups)) / SHARE_OF_WHOLE]
        for alpha, share in SHARES_OF_TAILS.items():
            rank = max(1, int(alpha * (size + 1)))
            rank_of_groups = max(1, rank * (self.groups + 1) / (size + 1))
            flagged = int(at_or_below[:rank].sum())
            tests.append(
                _at_least(flagged, count, rank_of_groups, self.groups + 1 - rank_of_groups) / share
            )
        return float(min(1, *tests))


def _at_least(flagged: int, count: int, a: float, b: float) -> float:
    """The beta-binomial tail. scipy.stats has it too, but takes half a second to import."""
    rest = np.arange(flagged, count + 1)
    ways = gammaln(count + 1) - gammaln(rest + 1) - gammaln(count - rest + 1)
    return float(np.exp(logsumexp(ways + betaln(rest + a, count - rest + b) - betaln(a, b))))
