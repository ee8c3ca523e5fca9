"""Everything that a fitted detector holds."""

from dataclasses import dataclass, field
from typing import Self

import torch
from torch import Tensor, nn

from ..calibration.conformal import UNCALIBRATED, Calibration
from ..calibration.thresholds import Rule
from ..data import Preprocessing
from ..data.tolerance import Tolerance
from ..data.views import Size
from ..evidence.joint import Joint
from ..models import for_scoring
from ..models.backbone import Backbone
from ..runtime.options import check_method
from ..scorers import Scorer
from ..scorers.suite import PaperScores
from .summary import Summary


@dataclass(frozen=True)
class Networks:
    """Those that the scorers share. `vae` is in float32, whatever `scoring_vae` runs in."""

    vae: nn.Module | None
    scoring_vae: nn.Module | None
    backbone: Backbone | None

    @classmethod
    def of(cls, vae: nn.Module | None, backbone: Backbone | None, precision: str) -> Self:
        return cls(vae, None if vae is None else for_scoring(vae, precision), backbone)


@dataclass(frozen=True)
class Model:
    """A change makes a new one, so that a thread that is scoring keeps a whole model.

    Attributes:
        size: of the thumbnails that the VAE and the image statistics see.
        known: fingerprints of some images that the "vae" and "joint" were fitted to; of "all" that
            a fit was given, unless they were too many; of those "added"; and of the "calibration".
        automatic: the options that were left for the fit to choose.
        precision, deduplicate: those of the calibration.
    """

    preprocessing: Preprocessing
    size: Size
    device: torch.device
    networks: Networks
    joint: Joint
    paper: PaperScores | None
    calibration: Calibration | None
    summary: Summary
    known: dict[str, Tensor]
    seed: int
    precision: str
    deduplicate: bool
    tolerance: Tolerance
    resolution: int | str
    channel_order: str
    automatic: tuple[str, ...]
    scorers: dict[str, Scorer] = field(init=False)

    def __post_init__(self) -> None:
        scorers: dict[str, Scorer] = {"joint": self.joint}
        if self.paper and self.networks.scoring_vae is not None:
            scorers |= self.paper.scorers(self.networks.scoring_vae, self.size)
        nn.ModuleDict(scorers).to(self.device).eval().requires_grad_(False)
        object.__setattr__(self, "scorers", scorers)

    def scorer(self, method: str) -> Scorer:
        if method not in self.scorers:
            check_method(method)
            raise ValueError(
                f"this detector was fitted for {', '.join(self.scorers)}, and not for {method}, "
                "which needs 100 distinct images and a place in methods= (--methods)"
            )
        return self.scorers[method]

    def settled(self, rule: Rule, method: str) -> Rule:
        """Any mistake shows here, before an image is read."""
        self.scorer(method)
        tuning = self.summary.tuning if method == "joint" else None
        return rule.settled(
            self.required_calibration(), method, tuning.threshold if tuning else None
        )

    def required_calibration(self) -> Calibration:
        if self.calibration is None:
            raise ValueError(UNCALIBRATED)
        return self.calibration
