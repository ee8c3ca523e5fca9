"""What every kind of evidence offers. Fusion and calibration know a kind by this alone."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple, Self

import torch
from torch import Tensor

from ..data.per_image import PerImage
from ..data.tolerance import Tolerance
from ..features import FeatureCache
from ..models.component import Component
from .estimators import SMALLEST_SCALE

FEWEST_LEFT_OUT = 5  # images, for a kind that can leave each out in turn


class Finding(NamedTuple):
    """What one kind finds in a batch. All but `values` is left out unless it has to explain."""

    values: Tensor  # [B, M] anomaly scores; larger is more anomalous, and their surprises add up
    map: Tensor | None = None  # [B, rows, columns] over the image, in standard deviations
    reason: Tensor | None = None  # int64 [B], which of its `reasons` applies; None for the first


@dataclass(frozen=True)
class NormalFeatures:
    """What a kind is fitted on.

    For camera images the two sets share their groups: the validation images are the training
    images, and the reference images, if any, are further variations of them. Only kinds that can
    leave a group out are fitted then.

    Attributes:
        reference: images to learn from. The VAE may have been trained on them.
        validation: images that show how far new normal ones stray.
    """

    reference: FeatureCache
    validation: FeatureCache
    seed: int
    tolerance: Tolerance

    def pooled(self, name: str) -> tuple[Tensor, Tensor]:
        """A feature [N, F] of the validation images and then the others, and their groups [N]."""
        parts = [(part[name], part.groups) for part in self._parts()]
        return torch.cat([x for x, _ in parts]), torch.cat([y[: len(x)] for x, y in parts])

    def pooled_maps(self, name: str) -> tuple[Sequence[Tensor], Tensor]:
        """The same for a feature map, which is read from its file at each use."""
        parts = [(part.maps(name), part.groups) for part in self._parts()]
        places = [(maps, index) for maps, _ in parts for index in range(len(maps))]
        pooled = PerImage(lambda at: places[at][0][places[at][1]], len(places))
        return pooled, torch.cat([groups[: len(maps)] for maps, groups in parts])

    def _parts(self) -> list[FeatureCache]:
        return [part for part in (self.validation, self.reference) if len(part)]


@dataclass(frozen=True)
class Fitted:
    """A fitted kind, and what fusion needs to know of it.

    Attributes:
        values: its `Finding.values` on the validation images, as if it had never seen them.
        smallest_gap: the least difference between values that means anything.
        weight: of its surprise in the total.
        tail_weight: a further weight for the part of its surprise above `tail_start` nats.
        peaks: the highest value of its map on those images, if it has one and leaves images out.
    """

    kind: "Evidence"
    values: Tensor
    smallest_gap: float = SMALLEST_SCALE
    weight: float = 1.0
    tail_weight: float = 0.0
    tail_start: float = 0.0
    peaks: Tensor | None = None


class Evidence(Component):
    """One way in which an image can be unlike the normal ones. `kinds.KINDS` lists them all.

    `forward(features, explain)` returns a `Finding`.

    Attributes:
        name: as `evidence=` and the results have it.
        needs: the names of the features that it reads.
        reasons: what it can say of an image in which it is the strongest evidence.
        fewest_images: that it can be fitted on.
        for_thumbnails: whether it is among the default kinds for those.
        leaves_out: its `fit` scores each validation image without the images of its group. Such
            kinds are the default for camera images, all of which then calibrate as well.
        learns: it has `updated`. The others leave added images to `Exemplars`.
        primary: where any such kind is in use, the others count only when they are extreme.
            None counts in full with either.
        mostly_zero: it is zero for nearly all normal images, so that its p-values tie at one.
        precedence: among kinds that tie on the smallest p-value, the one whose surprise times this
            is largest gives the reason.
        local: it has a map, which shows where the evidence lies.
        fuses: its values follow from feature vectors by arithmetic that `avoid_kernels.trace` can
            hold. All such kinds run as one op.
    """

    name: ClassVar[str]
    needs: ClassVar[tuple[str, ...]]
    reasons: ClassVar[tuple[str, ...]]
    fewest_images: ClassVar[int] = 100
    for_thumbnails: ClassVar[bool] = True
    leaves_out: ClassVar[bool] = False
    learns: ClassVar[bool] = False
    primary: ClassVar[bool | None] = False
    mostly_zero: ClassVar[bool] = False
    local: ClassVar[bool] = False
    fuses: ClassVar[bool] = False
    precedence: ClassVar[float] = 1.0

    @classmethod
    def fit(cls, normal: NormalFeatures) -> Fitted:
        raise NotImplementedError

    def updated(self, normal: NormalFeatures) -> Self:
        """A kind that `learns` returns a copy to which these images are normal too."""
        return self
