"""What every kind of evidence offers. Fusion and calibration know a kind by this alone."""

from dataclasses import dataclass
from typing import ClassVar, NamedTuple

from torch import Tensor

from ..features import FeatureCache
from ..models.component import Component
from .estimators import SMALLEST_SCALE


class Finding(NamedTuple):
    """What one kind finds in a batch. All but `values` is left out unless it has to explain."""

    values: Tensor  # [B, M] anomaly scores; larger is more anomalous, and their surprises add up
    map: Tensor | None = None  # [B, rows, columns] over the image, in standard deviations
    reason: Tensor | None = None  # int64 [B], which of its `reasons` applies; None for the first


@dataclass(frozen=True)
class NormalFeatures:
    """What a kind is fitted on.

    Attributes:
        reference: images to learn from. The VAE may have been trained on them.
        validation: other images, which show how far new normal ones stray.
    """

    reference: FeatureCache
    validation: FeatureCache
    seed: int


@dataclass(frozen=True)
class Fitted:
    """A fitted kind, and what fusion needs to know of it.

    Attributes:
        values: its `Finding.values` on the validation images, as if it had never seen them.
        smallest_gap: the least difference between values that means anything.
        weight: of its surprise in the total.
        tail_weight: a further weight for the part of its surprise above `tail_start` nats.
    """

    kind: "Evidence"
    values: Tensor
    smallest_gap: float = SMALLEST_SCALE
    weight: float = 1.0
    tail_weight: float = 0.0
    tail_start: float = 0.0


class Evidence(Component):
    """One way in which an image can be unlike the normal ones. `kinds.KINDS` lists them all.

    `forward(features, explain)` returns a `Finding`.

    Attributes:
        name: as `evidence=` and the results have it.
        needs: the names of the features that it reads.
        reasons: what it can say of an image in which it is the strongest evidence.
        fewest_images: that it can be fitted on.
        primary: where any such kind is in use, the others count only when they are extreme.
        local: it has a map, which shows where the evidence lies.
    """

    name: ClassVar[str]
    needs: ClassVar[tuple[str, ...]]
    reasons: ClassVar[tuple[str, ...]]
    fewest_images: ClassVar[int] = 100
    primary: ClassVar[bool] = False
    local: ClassVar[bool] = False

    @classmethod
    def fit(cls, normal: NormalFeatures) -> Fitted:
        raise NotImplementedError
