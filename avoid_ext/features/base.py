"""What every feature extractor offers."""

from collections.abc import Iterable
from typing import ClassVar

from torch import Tensor

from ..data.views import Size, luma, view
from ..models.component import Component
from ..runtime.chunks import FUSED_PIXELS, chunk_length

Features = dict[str, Tensor]  # by name; the first axis counts the images


class Extractor(Component):
    """`forward` maps a view, uint8 [B, C, H, W], to the features that it `provides`.

    Attributes:
        sees_colour: it gets a colour image as it is, even in a grey model.
        private: those of its features from which an image could be redrawn. No model keeps one
            image's.
        size: of the view that it needs; None for the images as they were read.
    """

    provides: ClassVar[tuple[str, ...]]
    sees_colour: ClassVar[bool] = False
    private: ClassVar[tuple[str, ...]] = ()
    size: Size | None

    @property
    def is_reentrant(self) -> bool:
        """Whether the package may run it on several threads at once."""
        return True

    def chunk_length(self, images: Tensor) -> int:
        """How many of these images it is fastest to take at once."""
        height, width = self.size or images.shape[2:]
        return chunk_length(images, height * width, FUSED_PIXELS)

    def most_images(self) -> tuple[int, int] | None:
        """How many reference and validation images a fit may give it, if it is slow."""
        return None


def extract(extractors: Iterable[Extractor], images: Tensor, channels: int) -> Features:
    """Runs each extractor once, and makes each view once. `channels` are the model's."""
    usual = luma(images) if images.shape[1] > channels else images
    views: dict[Size | None, Tensor] = {}
    features: Features = {}
    for extractor in extractors:
        if extractor.sees_colour:
            features.update(extractor(images))
            continue
        if extractor.size not in views:
            views[extractor.size] = view(usual, extractor.size)
        features.update(extractor(views[extractor.size]))
    return features
