"""Features of a pretrained network, for an image and for each of its patches."""

import math
from typing import Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from ..data.views import has_size
from ..models.backbone import Backbone
from ..runtime.chunks import chunk_length
from .base import Extractor, Features

CHUNK_PIXELS = {"cpu": 3 * 224**2, "cuda": 64 * 224**2}
MOST_IMAGES, MOST_VALIDATION_IMAGES = 4096, 400  # in a fit
MOST_EMBEDDING_VALUES = 3 << 20


class BackboneFeatures(Extractor, type_name="backbone_features"):
    """The whole image is seen at the network's own square size, with no crop.

    - embedding [B, E]: the class token beside the mean patch, or the pooled output.
    - patches [B, rows, columns, P], in the network's precision.

    Attributes:
        patch_depth: the share of a transformer's layers after which a second set of patches is
            added to the output's, which alone has lost some fine detail.
        patch_stride: in pixels, of the stage that gives a convolutional network's patches.
    """

    provides = ("embedding", "patches")
    backbone: Backbone
    patch_depth: float = 0.75
    patch_stride: int = 16

    @classmethod
    def of(cls, backbone: Backbone) -> Self:
        """Refuses a network whose input or output it would take wrongly."""
        extractor, source = cls(size=None, backbone=backbone), backbone.origin.source
        if backbone.takes_bgr:
            raise ValueError(f"{source} takes its colours as BGR, which is not supported")
        try:
            last, _ = backbone(backbone.black.new_zeros(1, 3, backbone.side, backbone.side))
            if last.dim() == 4 and last.shape[2] != last.shape[3]:
                raise ValueError(f"its output {list(last.shape)} has the channels last")
            extractor.most_images()
        except (AttributeError, IndexError, TypeError, ValueError) as error:
            raise ValueError(
                f"{source} is neither a vision transformer nor a convolutional "
                f"network that gives its hidden states: {error}"
            ) from error
        return extractor

    def chunk_length(self, images: Tensor) -> int:
        return chunk_length(images, self.backbone.side**2, CHUNK_PIXELS)

    def most_images(self) -> tuple[int, int]:
        blank = self(self.backbone.black.new_zeros(1, 3, 8, 8, dtype=torch.uint8))
        room = min(MOST_IMAGES, MOST_EMBEDDING_VALUES // blank["embedding"].shape[1])
        validation = min(MOST_VALIDATION_IMAGES, room // 4)
        return room - validation, validation

    def forward(self, images: Tensor) -> Features:
        if images.shape[0] == 0:
            one = self(images.new_zeros(1, *images.shape[1:]))
            return {name: values[:0] for name, values in one.items()}
        levels, side = images.float(), self.backbone.side
        if not has_size(images, (side, side)):
            shrinks = max(*images.shape[2:]) > side
            levels = functional.interpolate(levels, side, mode="bicubic", antialias=shrinks)
        last, hidden = self.backbone(levels.clamp(0, 255))
        read = self._from_maps if last.dim() == 4 else self._from_tokens
        embedding, patches = read(last, hidden)
        return {
            "embedding": embedding,
            "patches": patches.bfloat16() if self.backbone.reduced else patches,
        }

    def _from_tokens(self, last: Tensor, layers: tuple[Tensor, ...]) -> tuple[Tensor, Tensor]:
        """The patches are the last square number of tokens, after the class token and registers."""
        side = math.isqrt(last.shape[1])
        patches = last[:, -side * side :]
        summaries = [last[:, 0]] if last.shape[1] > side * side else []
        embedding = torch.cat([*summaries, patches.mean(1)], dim=1)
        patches = functional.normalize(patches, dim=2)
        earlier = layers[round(self.patch_depth * (len(layers) - 1))]
        if earlier.shape == last.shape:
            earlier = getattr(self.backbone.network, "layernorm", nn.Identity())(earlier.float())
            patches += functional.normalize(earlier[:, -side * side :], dim=2)
        return embedding, patches.unflatten(1, (side, side))

    def _from_maps(self, last: Tensor, stages: tuple[Tensor, ...]) -> tuple[Tensor, Tensor]:
        side = self.backbone.side
        fine = [stage for stage in stages if stage.shape[3] * self.patch_stride >= side][-1]
        patches = functional.avg_pool2d(fine.float(), 3, 1, 1, count_include_pad=False)
        return last.mean((2, 3)), patches.permute(0, 2, 3, 1)
