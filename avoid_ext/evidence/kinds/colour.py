"""`colour`: colour in an image, where every training image was grey."""

from typing import Self

from ...features import Features
from ..base import FEWEST_LEFT_OUT, Evidence, Finding, Fitted, NormalFeatures

NOISE = 8.0  # grey levels; lossy formats give a grey picture a little colour
STEP = 1.0  # beyond that, four such steps give 3 nats


class Colour(Evidence, type_name="colour"):
    """The other kinds see only the brightness, in which a red stain may not show at all."""

    name = "colour"
    needs = ("chroma",)
    reasons = ("colour where normal images have none",)
    fewest_images = FEWEST_LEFT_OUT
    leaves_out = learns = mostly_zero = True
    primary = None
    precedence = 100.0
    allowed: float

    @classmethod
    def fit(cls, normal: NormalFeatures) -> Fitted:
        values = 0 * normal.validation["chroma"]
        return Fitted(cls(allowed=NOISE), values, STEP, weight=0.0, tail_weight=1.0)

    def updated(self, normal: NormalFeatures) -> Self:
        most = normal.validation["chroma"].max().item()
        return self.changed(allowed=most + NOISE) if most > self.allowed else self

    def forward(self, features: Features, explain: bool) -> Finding:
        return Finding((features["chroma"] - self.allowed).relu())
