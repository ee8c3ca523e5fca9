"""Everything that a fitted detector holds."""

from dataclasses import dataclass

from torch import Tensor, nn

from .conformal import Calibration
from .data import Preprocessing
from .scorers.suite import Suite
from .summary import Summary


@dataclass(frozen=True)
class Model:
    """`vae` is in float32, whatever the precision of the suite's. `known` holds fingerprints of
    images that the "vae" and "joint" were fitted to. `precision` and `deduplicate` are the
    calibration's."""

    preprocessing: Preprocessing
    vae: nn.Module
    suite: Suite
    calibration: Calibration | None
    summary: Summary
    known: dict[str, Tensor]
    seed: int
    precision: str
    deduplicate: bool
