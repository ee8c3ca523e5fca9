"""Hides the parts of an image that no extractor is to see."""

from torch import Tensor
from torch.nn import functional

from ..data.region import region_at
from ..models.component import Component


class Framing(Component, type_name="framing"):
    """uint8 [B, C, H, W] -> the same.

    Attributes:
        margin: so many pixels at each edge are replaced by the nearest pixel further in.
        region: bool [h, w], stretched over the image; all that lies outside it turns black.
    """

    margin: int
    region: Tensor | None

    def forward(self, images: Tensor) -> Tensor:
        if edge := min(self.margin, min(*images.shape[2:]) // 4):
            images = functional.pad(images[..., edge:-edge, edge:-edge], (edge,) * 4, "replicate")
        if self.region is not None:
            images = images * region_at(self.region, (images.shape[2], images.shape[3]))
        return images
