"""How well a score separates outliers from normal images. Outliers are the positive class."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from sklearn.metrics import auc, average_precision_score, roc_curve

POSITIVE_CLASS = "out-of-distribution"


@dataclass(frozen=True)
class Metrics:
    """In percent. `fpr80` is the share of normal images flagged when 80% of outliers are."""

    auroc: float
    auprc: float
    fpr80: float
    fpr95: float


def measure(normal_scores: ArrayLike, outlier_scores: ArrayLike) -> Metrics:
    """Takes scores as the package gives them: higher is more in-distribution."""
    normal, outliers = np.asarray(normal_scores), np.asarray(outlier_scores)
    if not normal.size or not outliers.size:
        raise ValueError(
            f"metrics need both kinds of image, got {normal.size} normal and {outliers.size} odd"
        )
    labels = np.repeat([0, 1], [normal.size, outliers.size])
    oddness = -np.concatenate([normal, outliers])
    false_rate, true_rate, _ = roc_curve(labels, oddness, drop_intermediate=False)
    fpr80, fpr95 = false_rate[np.searchsorted(true_rate, [0.80, 0.95])]
    shares = auc(false_rate, true_rate), average_precision_score(labels, oddness), fpr80, fpr95
    return Metrics(*(100 * float(share) for share in shares))
