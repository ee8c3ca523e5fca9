"""Features that need no network."""

from torch import Tensor

from avoid_kernels import statistics_sizes

from .. import ops
from .base import Extractor, Features


class ImageStatistics(Extractor, type_name="image_statistics"):
    """The three parts of `ops.image_statistics`.

    - texture [B, 11 C + 3]: complexity scale by scale, the role that the rank plays in DEC.
    - outline [B, 288]: a histogram of edge directions.
    - levels [B, 2 C]: each plane's mean and contrast.
    """

    provides = ("texture", "outline", "levels")

    def forward(self, images: Tensor) -> Features:
        parts = ops.image_statistics(images).split_with_sizes(statistics_sizes(images.shape[1]), 1)
        return dict(zip(self.provides, parts, strict=True))
