"""Why images score as they do under `joint`."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from .conformal import Calibration
from .scorers.joint import Evidence

REASONS = {
    "texture": "an unfamiliar texture",
    "tone": "unusual brightness, colour or contrast",
    "outline": "edges in unusual places",
    "content": "unfamiliar content",
    "spot": "a local spot",
    "meaning": "shows something unfamiliar",
    "patch": "a part unlike any in normal images",
}
SMOOTH_OR_ROUGH = 1.0  # spreads of fine detail from the normal images' median


@dataclass(frozen=True)
class Explanation:
    """The kinds of evidence are `texture`, `tone`, `outline`, `content` and `spot`. A backbone adds
    `meaning` and `patch`.

    Attributes:
        maps: float32 [N, H, W] at the model's size: how much harder than usual the VAE finds the
            5 x 5 pixels around each, in spreads. Normal images stay mostly below 4. With a
            backbone, the mean of that and of how new each patch is.
        p_values: [N] for each kind, uniform on normal images.
        surprises: float32 [N] for each kind, in nats. Unlike p-values, they keep growing.
        reasons: each image's strongest evidence in words, whether or not the image is flagged.
    """

    maps: NDArray[np.float32]
    p_values: dict[str, NDArray[np.float64]]
    surprises: dict[str, NDArray[np.float32]]
    reasons: list[str]


def explain(evidence: Evidence, names: tuple[str, ...], calibration: Calibration) -> Explanation:
    kinds, roughness, maps = (part.cpu().numpy() for part in evidence)
    surprises = dict(zip(names, kinds.T, strict=True))
    p_values = {kind: calibration.p_values(kind, -surprises[kind]) for kind in names}
    # The smallest p-value names the reason. Far outliers tie on several, so surprise breaks ties.
    strongest = np.lexsort((-kinds, np.stack(list(p_values.values()), axis=1)))[:, 0]
    reasons = [
        _reason(names[kind], rough) for kind, rough in zip(strongest, roughness, strict=True)
    ]
    return Explanation(maps, p_values, surprises, reasons)


def _reason(kind: str, roughness: float) -> str:
    if kind == "texture" and abs(roughness) > SMOOTH_OR_ROUGH:
        return "rougher than normal" if roughness > 0 else "smoother than normal"
    return REASONS[kind]
