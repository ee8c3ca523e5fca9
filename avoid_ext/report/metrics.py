"""How well a score separates outliers from normal images. Outliers are the positive class."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.metrics import auc, average_precision_score, roc_curve

POSITIVE_CLASS = "out-of-distribution"

Array = NDArray[np.float64]


@dataclass(frozen=True)
class Metrics:
    """In percent. `fpr80` is the share of normal images flagged when 80% of outliers are."""

    auroc: float
    auprc: float
    fpr80: float
    fpr95: float


def measure(normal_scores: ArrayLike, outlier_scores: ArrayLike) -> Metrics:
    """Takes scores as the package gives them: higher is more in-distribution."""
    false_rate, true_rate = roc(normal_scores, outlier_scores)
    precision = average_precision_score(*_labelled(normal_scores, outlier_scores))
    fpr80, fpr95 = false_rate[np.searchsorted(true_rate, [0.80, 0.95])]
    shares = auc(false_rate, true_rate), precision, fpr80, fpr95
    return Metrics(*(100 * float(share) for share in shares))


def roc(normal_scores: ArrayLike, outlier_scores: ArrayLike) -> tuple[Array, Array]:
    """The shares of normal images and of outliers that are flagged, at every threshold."""
    curve = roc_curve(*_labelled(normal_scores, outlier_scores), drop_intermediate=False)
    return curve[0], curve[1]


def mean_and_deviation(values: ArrayLike) -> str:
    """Such as "99.3 ±0.1", which a narrow column can break only in the middle."""
    figures = np.asarray(values)
    spread = f" ±{figures.std(ddof=1):.1f}" if figures.size > 1 else ""
    return f"{figures.mean():.1f}{spread}"


def _labelled(normal_scores: ArrayLike, outlier_scores: ArrayLike) -> tuple[Array, Array]:
    normal, outliers = np.asarray(normal_scores, float), np.asarray(outlier_scores, float)
    if not normal.size or not outliers.size:
        raise ValueError(
            f"metrics need both kinds of image, got {normal.size} normal and {outliers.size} odd"
        )
    return np.repeat([0.0, 1.0], [normal.size, outliers.size]), -np.concatenate([normal, outliers])
