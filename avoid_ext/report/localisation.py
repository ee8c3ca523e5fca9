"""How well anomaly maps find the defects in ground-truth masks, in memory that does not grow."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

PRO_LIMIT = 0.3  # the false-positive rate up to which the per-region overlap is integrated
# Values are counted in bins of asinh(value), each 0.01% wide where it is large.
BINS, FARTHEST = 1 << 18, 12.0


@dataclass(frozen=True)
class PixelMetrics:
    """In percent, over the pixels of all test images, the normal ones included.

    Attributes:
        aupro: the area under the per-region overlap up to PRO_LIMIT, over that limit. It weighs
            each connected defect equally, whatever its size.
    """

    pixel_auroc: float
    aupro: float


class PixelCounts:
    """Histograms of the map values on normal and on defective pixels."""

    def __init__(self) -> None:
        self.normal, self.defective, self.by_region = np.zeros((3, BINS))

    def add(self, anomaly_map: NDArray[np.float32], truth: NDArray[np.bool_] | None) -> None:
        """`truth` has the map's shape, or is None for a normal image."""
        places = (np.arcsinh(anomaly_map) / FARTHEST + 1) * (BINS / 2)
        bins = places.clip(0, BINS - 1).astype(np.intp)
        if truth is None:
            truth = np.zeros(bins.shape, bool)
        regions = ndimage.label(truth, np.ones((3, 3)))[0][truth]
        self.normal += np.bincount(bins[~truth], minlength=BINS)
        self.defective += np.bincount(bins[truth], minlength=BINS)
        self.by_region += np.bincount(bins[truth], 1 / np.bincount(regions)[regions], BINS)

    def __add__(self, other: "PixelCounts") -> "PixelCounts":
        total = PixelCounts()
        vars(total).update({name: x + vars(other)[name] for name, x in vars(self).items()})
        return total

    def metrics(self) -> PixelMetrics | None:
        """None if there is no defective pixel, or no other."""
        if not self.defective.any() or not self.normal.any():
            return None
        false_rate, true_rate, overlap = (
            np.concatenate([[0], counts[::-1].cumsum() / counts.sum()])
            for counts in (self.normal, self.defective, self.by_region)
        )
        return PixelMetrics(_area(false_rate, true_rate, 1), _area(false_rate, overlap, PRO_LIMIT))


def _area(x: NDArray[np.float64], y: NDArray[np.float64], limit: float) -> float:
    end = min(int(np.searchsorted(x, limit)), len(x) - 1)
    last = np.interp(limit, x[end - 1 : end + 1], y[end - 1 : end + 1])
    x, y = np.append(x[:end], limit), np.append(y[:end], last)
    return float(100 * (np.diff(x) * (y[1:] + y[:-1]) / 2).sum() / limit)
