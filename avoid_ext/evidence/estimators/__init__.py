"""Small fitted functions that compare features with those of normal images.

A fit takes [N, F] on the CPU and works in float64. It must survive features that never vary, fewer
images than features, and a few outliers.
"""

from .gaussian import GaussianMixture, RareKinds
from .neighbours import MemoryBank, WhitenedNeighbours
from .normal_range import NormalRange
from .patch_bank import PatchBank
from .ridge import RidgeRegression
from .scaling import SMALLEST_SCALE, MapScale, Surprise

__all__ = [
    "SMALLEST_SCALE",
    "GaussianMixture",
    "MapScale",
    "MemoryBank",
    "NormalRange",
    "PatchBank",
    "RareKinds",
    "RidgeRegression",
    "Surprise",
    "WhitenedNeighbours",
]
