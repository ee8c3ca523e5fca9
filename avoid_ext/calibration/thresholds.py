"""From scores to verdicts. This is the one rule for flagging, behind every call and command."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ..runtime.options import DEFAULT_ALPHA
from .conformal import Calibration, Scores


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


class RaisedAlpha(UserWarning):
    def __init__(self, alpha: float) -> None:
        super().__init__(
            f"using alpha=1/{round(1 / alpha)}, the smallest that so few normal images allow"
        )


def default_alpha(calibration: Calibration, method: str) -> float:
    """The usual one, or the smallest that so few calibration images allow."""
    return max(DEFAULT_ALPHA, calibration.smallest_alpha_of(method))


def decide(calibration: Calibration, method: str, scores: Scores, alpha: float) -> Verdicts:
    """Flags the images whose p-value is at most `alpha`."""
    threshold = calibration.threshold(method, alpha)
    p_values = calibration.p_values(method, scores)
    return Verdicts(scores, p_values, scores < threshold, threshold, alpha)
