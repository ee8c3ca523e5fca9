"""From scores to verdicts. This is the one rule for flagging, behind every call and command."""

import math
import numbers
import warnings
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ..runtime.options import DEFAULT_ALPHA
from .conformal import Calibration, Scores

LOWEST = float(np.finfo(np.float32).min)  # no score is below it


@dataclass(frozen=True)
class Verdicts:
    """Each array is [N].

    Attributes:
        scores: float32; higher is more normal.
        p_values: the share of normal images that score as low; uniform on normal images.
        is_ood: whether the score is below `threshold`.
        alpha: the share of normal images that score below `threshold`, at most.
    """

    scores: Scores
    p_values: NDArray[np.float64]
    is_ood: NDArray[np.bool_]
    threshold: float
    alpha: float


@dataclass(frozen=True)
class Rule:
    """How to flag; at most one of the three is given.

    Attributes:
        alpha: the share of normal images that may be flagged.
        fdr: the expected share of normal images among those flagged in the batch.
        threshold: the score below which an image is flagged.
    """

    alpha: float | None = None
    fdr: float | None = None
    threshold: float | None = None

    def __post_init__(self) -> None:
        given = {name: value for name, value in vars(self).items() if value is not None}
        if len(given) > 1:
            raise ValueError(f"give one of alpha, fdr and threshold, got {' and '.join(given)}")
        for name, value in given.items():
            if name == "threshold" and not (
                isinstance(value, numbers.Real) and math.isfinite(value)
            ):
                raise ValueError(f"threshold must be a finite number, got {value!r}")
            if name != "threshold" and not (
                isinstance(value, numbers.Real) and 0 < float(value) < 1
            ):
                raise ValueError(f"{name} must lie between 0 and 1, got {value!r}")

    def settled(self, calibration: Calibration, method: str, saved: float | None) -> "Rule":
        """With the default filled in, and refused if it could never flag anything."""
        smallest = calibration.smallest_alpha_of(method)
        if self.alpha is not None:
            calibration.rank(self.alpha, method)
        elif self.fdr is not None and self.fdr < smallest:
            raise ValueError(
                f"at fdr={self.fdr:g} nothing could be flagged: that needs at least "
                f"{math.ceil(1 / self.fdr) - 1} calibration images, and this detector has "
                f"{len(calibration.of(method))}; call calibrate() with more normal images"
            )
        elif self == Rule() and saved is not None:
            return Rule(threshold=saved)
        elif self == Rule():
            if smallest > DEFAULT_ALPHA:
                few = "the smallest that so few normal images allow"
                warnings.warn(f"using alpha=1/{round(1 / smallest)}, {few}", stacklevel=4)
            return Rule(alpha=default_alpha(calibration, method))
        return self


def default_alpha(calibration: Calibration, method: str) -> float:
    """The usual one, or the smallest that so few calibration images allow."""
    return max(DEFAULT_ALPHA, calibration.smallest_alpha_of(method))


def decide(calibration: Calibration, method: str, scores: Scores, rule: Rule) -> Verdicts:
    """For a rule that has been `settled`."""
    p_values, normal = calibration.p_values(method, scores), calibration.of(method)
    if rule.threshold is None:
        alpha = rule.alpha or _benjamini_hochberg(p_values, rule.fdr or 0, len(normal))
        threshold = calibration.threshold(method, alpha) if alpha else LOWEST
    else:
        threshold = float(rule.threshold)
        alpha = (1 + int(np.count_nonzero(normal < np.float64(threshold)))) / (len(normal) + 1)
    return Verdicts(scores, p_values, scores < np.float64(threshold), threshold, alpha)


def _benjamini_hochberg(p_values: NDArray[np.float64], fdr: float, count: int) -> float:
    """The largest p-value that is flagged, or zero. `count` images calibrated."""
    ascending, batch = np.sort(p_values), len(p_values)
    passing = ascending[ascending * batch <= fdr * np.arange(1, batch + 1) * (1 + 1e-12)]
    if len(passing):
        return float(passing[-1])
    if extreme := np.count_nonzero(p_values <= 1 / (count + 1)):
        warnings.warn(
            f"too few calibration images to flag anything at fdr={fdr:g}: {extreme} of {batch:,} "
            f"images score below all {count:,}, and flagging so few in a batch of that size needs "
            f"{math.ceil(batch / (fdr * extreme)) - 1:,}",
            stacklevel=5,
        )
    return 0.0
