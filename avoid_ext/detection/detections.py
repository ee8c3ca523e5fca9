"""What `Detector.detect` returns."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

from ..calibration.conformal import MAP_PEAK, Calibration
from ..calibration.thresholds import Verdicts, decide
from ..data.views import Size
from ..evidence.base import Evidence
from .inference import Findings, Measurements
from .model import Model
from .regions import Box, Map, Mask, at_size, boxes_of, mask_of

Item = TypeVar("Item")


class PerImage(Sequence[Item], Generic[Item]):
    """A list whose items are made when they are asked for, and are not kept."""

    def __init__(self, make: Callable[[int], Item], count: int) -> None:
        self._make, self._indices = make, range(count)

    def __len__(self) -> int:
        return len(self._indices)

    def __getitem__(self, index: Any) -> Any:
        chosen = self._indices[index]
        return list(map(self._make, chosen)) if isinstance(chosen, range) else self._make(chosen)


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

    @classmethod
    def of(cls, model: Model, measured: Measurements, method: str, alpha: float) -> "Detections":
        calibration = model.required_calibration()
        return cls(
            **vars(decide(calibration, method, measured.scores, alpha)),
            method=method,
            names=list(measured.names),
            sizes=measured.sizes,
            calibration=calibration,
            _kinds=[type(kind) for kind in model.joint.kinds],
            _findings=measured.findings,
        )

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
        """P-values [N] for each kind of evidence, uniform on normal images."""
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
        coarse = self.findings.maps
        return PerImage(lambda index: at_size(coarse[index], self.sizes[index]), len(self))

    @property
    def masks(self) -> Sequence[Mask]:
        """bool at each image's own size: where a flagged image's map exceeds the normal peaks.

        An image that passes has an empty mask, and one flagged for local evidence never has.
        """
        return PerImage(self._mask, len(self.findings.maps))

    @property
    def boxes(self) -> Sequence[list[Box]]:
        """(left, top, right, bottom) around each connected part of the mask, the largest first."""
        masks = self.masks
        return PerImage(lambda at: boxes_of(masks[at]) if self.is_ood[at] else [], len(self))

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
        return np.lexsort((-self.findings.surprises, p_values))[:, 0]

    def _mask(self, index: int) -> Mask:
        if not self.is_ood[index] or not any(kind.local for kind in self._kinds):
            return np.zeros(self.sizes[index], bool)
        level = -self.calibration.threshold(MAP_PEAK, self.alpha)
        return mask_of(self.maps[index], level, surely=self._kinds[self._strongest[index]].local)
