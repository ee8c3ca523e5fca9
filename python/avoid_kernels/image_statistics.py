"""What an image's pixels say without any network."""

import torch
from torch import Tensor

from . import reference
from .dispatch import has_kernel


def image_statistics(images: Tensor) -> Tensor:
    """Texture, outline and levels, from grey as it is or from the planes G, R - G and B - G.

    Args:
        images: [B, C, H, W] uint8, with C 1 or 3 and H and W from 8 to 256.

    Returns:
        float32 [B, 13 C + 291]; `statistics_sizes` gives the parts.

        - Texture, 11 C + 3: each plane's mean log magnitude of the cosine transform in six rings of
          frequency and five bands of 8 x 8 blocks; then the size, spread and share of zeros of the
          first plane's residuals under a median-edge predictor.
        - Outline, 288: the strength of 8 edge orientations in 6 x 6 cells.
        - Levels, 2 C: each plane's mean / 64, then each plane's log(1 + standard deviation).
    """
    if not has_kernel(images):
        return reference.image_statistics(images, torch.float32)
    result: Tensor = torch.ops.avoid_ext.image_statistics.default(images)
    return result


def statistics_sizes(colours: int) -> list[int]:
    """The lengths of texture, outline and levels."""
    return [11 * colours + 3, 288, 2 * colours]


def _fake(images: Tensor) -> Tensor:
    shape = images.shape[0], sum(statistics_sizes(images.shape[1]))
    return images.new_empty(shape, dtype=torch.float32)


torch.library.register_fake("avoid_ext::image_statistics", _fake)
