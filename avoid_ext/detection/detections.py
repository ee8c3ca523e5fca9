"""What `Detector.detect` returns."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from ..calibration.conformal import Calibration
from ..calibration.thresholds import Rule, Verdicts, decide
from ..data.per_image import PerImage
from ..data.region import region_at
from ..data.views import Size
from ..evidence.base import Evidence
from ..runtime.threads import own_threads
from .inference import Findings, Measurements
from .model import Model
from .regions import Box, Map, Mask, at_size, boxes_of, mask_level, mask_of


@dataclass(frozen=True, eq=False)
class Detections(Verdicts):
    """The answers for N images, in the order of the input. `Verdicts` describes the arrays.

    The evidence, reasons and maps are always those of `joint`, whichever `method` gave the scores.

    Attributes:
        names: a file's path, "file.npz[17]", or the position in the input.
        sizes: each image's own height and width.
    """

    method: str
    names: list[str]
    sizes: Sequence[Size] = field(repr=False)
    calibration: Calibration = field(repr=False)
    _kinds: Sequence[type[Evidence]] = field(repr=False)
    _findings: Findings | None = field(repr=False)
    _region: Tensor | None = field(default=None, repr=False)

    @classmethod
    def of(cls, model: Model, measured: Measurements, method: str, rule: Rule) -> "Detections":
        calibration, region = model.required_calibration(), model.joint.framing.region
        return cls(
            **vars(decide(calibration, method, measured.scores, rule)),
            method=method,
            names=list(measured.names),
            sizes=measured.sizes,
            calibration=calibration,
            _kinds=[type(kind) for kind in model.joint.kinds],
            _findings=measured.findings,
            _region=None if region is None else region.cpu(),
        )

    def decided(self, rule: Rule) -> "Detections":
        """The same images under another rule, which has been `settled`."""
        return replace(self, **vars(decide(self.calibration, self.method, self.scores, rule)))

    def __len__(self) -> int:
        return len(self.scores)

    __eq__, __hash__ = object.__eq__, object.__hash__  # arrays have no one truth value

    @cached_property
    def surprises(self) -> dict[str, NDArray[np.float32]]:
        """[N] for each kind of evidence, in nats. Unlike p-values, they keep growing."""
        names = [kind.name for kind in self._kinds]
        return dict(zip(names, self.findings.surprises.T, strict=True))

    @cached_property
    def evidence(self) -> dict[str, NDArray[np.float64]]:
        """P-values [N] by kind of evidence: uniform on normal images, or for a guard mostly 1."""
        return {name: self.calibration.p_values(name, -x) for name, x in self.surprises.items()}

    @cached_property
    def reasons(self) -> list[str]:
        """Each image's strongest evidence in words, whether or not the image is flagged."""
        wordings = self.findings.reasons[np.arange(len(self)), self._strongest]
        pairs = zip(self._strongest.tolist(), wordings.tolist(), strict=True)
        return [self._kinds[kind].reasons[wording] for kind, wording in pairs]

    @property
    def maps(self) -> Sequence[Map]:
        """float32 at each image's own size, in standard deviations above normal images."""
        return PerImage(lambda at: self.map_at(at, self.sizes[at]), len(self.findings.maps))

    @property
    def masks(self) -> Sequence[Mask]:
        """bool at each image's own size: where a flagged image's map exceeds the normal peaks.

        An image that passes has an empty mask, and one flagged for local evidence never has.
        """
        return PerImage(lambda at: self.mask_at(at, self.sizes[at]), len(self.findings.maps))

    @property
    def boxes(self) -> Sequence[list[Box]]:
        """(left, top, right, bottom) around each connected part of the mask, the largest first."""
        masks = self.masks
        return PerImage(lambda at: boxes_of(masks[at]) if self.is_ood[at] else [], len(self))

    def map_at(self, index: int, size: Size) -> Map:
        """One image's map at any size. Outside the region it has its lowest value."""
        resized = at_size(self.findings.maps[index], size)
        if self._region is not None:
            with own_threads():
                resized[~region_at(self._region, size).numpy()] = resized.min()
        return resized

    def mask_at(self, index: int, size: Size) -> Mask:
        if not self.is_ood[index] or not any(kind.local for kind in self._kinds):
            return np.zeros(size, bool)
        level = mask_level(self.calibration, self.alpha)
        local = self._kinds[self._strongest[index]].local
        return mask_of(self.map_at(index, size), level, surely=local)

    @property
    def is_explained(self) -> bool:
        return self._findings is not None

    @property
    def findings(self) -> Findings:
        if self._findings is None:
            raise ValueError("evidence, reasons and maps were not computed, since explain=False")
        return self._findings

    @cached_property
    def _strongest(self) -> NDArray[np.intp]:
        """The kind with the smallest p-value. Far outliers tie, so surprise breaks ties."""
        p_values = np.stack(list(self.evidence.values()), axis=1)
        precedence = np.array([kind.precedence for kind in self._kinds])
        return np.lexsort((-precedence * self.findings.surprises, p_values))[:, 0]
