"""What `Detector.explain` returns: the evidence of `Detections`, with maps of one size."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from ..data.views import Size
from .detections import Detections


@dataclass(frozen=True)
class Explanation:
    """Why images score as they do under `joint`.

    Attributes:
        maps: float32 [N, H, W] at the size of `Detector.preprocessing`, in standard deviations
            above normal images, which stay mostly below 4.
        p_values: [N] for each kind of evidence: uniform on normal images, or for a guard mostly 1.
        surprises: float32 [N] for each kind, in nats. Unlike p-values, they keep growing.
        reasons: each image's strongest evidence in words, whether or not the image is flagged.
    """

    maps: NDArray[np.float32]
    p_values: dict[str, NDArray[np.float64]]
    surprises: dict[str, NDArray[np.float32]]
    reasons: list[str]

    @classmethod
    def of(cls, found: Detections, size: Size) -> Self:
        maps = np.empty((len(found), *size), np.float32)
        for index in range(len(found)):
            maps[index] = found.map_at(index, size)
        return cls(maps, found.evidence, found.surprises, found.reasons)
