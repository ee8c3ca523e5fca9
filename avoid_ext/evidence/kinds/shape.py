"""`shape`: an aspect ratio that no normal image had."""

from ..base import NormalFeatures
from .guard import Guard

MARGIN = 0.05  # a crop that differs by a few pixels is the same shape


class Shape(Guard, type_name="shape"):
    name = "shape"
    needs = ("aspect",)
    reasons = ("taller than normal images", "wider than normal images")

    @classmethod
    def margins(cls, normal: NormalFeatures) -> float:
        return MARGIN
