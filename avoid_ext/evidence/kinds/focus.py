"""`focus`: how sharp a camera image is as a whole."""

from ..base import NormalFeatures
from .guard import Guard

MARGIN = 0.2  # moving an image by part of a pixel, or saving it again, changes it by less


class Focus(Guard, type_name="focus"):
    name = "focus"
    needs = ("sharpness",)
    reasons = ("blurrier than normal", "noisier than normal")

    @classmethod
    def margins(cls, normal: NormalFeatures) -> float:
        return MARGIN
