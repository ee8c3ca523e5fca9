"""What the kinds share that say nothing until a whole-image measurement leaves its normal range."""

from typing import Self

from torch import Tensor

from ...features import Features
from ..base import FEWEST_LEFT_OUT, Evidence, Finding, Fitted, NormalFeatures
from ..estimators import NormalRange

STEP = 0.005  # beyond the range, four such steps of the logarithm give 3 nats


class Guard(Evidence):
    """How far its one feature is out of range. `reasons` follows the order of `NormalRange`."""

    fewest_images = FEWEST_LEFT_OUT
    for_thumbnails, leaves_out, primary, learns = False, True, True, True
    mostly_zero = True
    precedence = 100.0  # what is wrong with the whole image explains what the other kinds see
    normal_range: NormalRange

    @classmethod
    def margins(cls, normal: NormalFeatures) -> Tensor | float:
        raise NotImplementedError

    @classmethod
    def seen(cls, normal: NormalFeatures) -> Tensor:
        """The feature's values that the range is to cover, the validation images' first."""
        return normal.validation[cls.needs[0]]

    @classmethod
    def fit(cls, normal: NormalFeatures) -> Fitted:
        """The range allows for the images that are not in it, so none has to be left out.

        A stray counts as within it, or among few images it would set the threshold for every kind.
        """
        features = normal.validation[cls.needs[0]]
        fitted, strays = NormalRange.fit(cls.seen(normal), len(features), cls.margins(normal))
        values = fitted(features).amax(1, keepdim=True) * ~strays[: len(features), None]
        return Fitted(cls(normal_range=fitted), values, STEP, weight=0.0, tail_weight=1.0)

    def updated(self, normal: NormalFeatures) -> Self:
        wider = self.normal_range.extended(normal.validation[self.needs[0]], self.margins(normal))
        return self.changed(normal_range=wider)

    def forward(self, features: Features, explain: bool) -> Finding:
        excess, side = self.normal_range(features[self.needs[0]]).max(1)
        return Finding(excess[:, None], reason=side)
