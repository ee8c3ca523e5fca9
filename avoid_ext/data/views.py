"""Views: an image that has been read, at the size that one feature extractor or scorer needs."""

from collections.abc import Sequence

from torch import Tensor
from torch.nn import functional

from ..runtime.chunks import joined, map_chunks

Size = tuple[int, int]  # height and width


def has_size(tensor: Tensor, size: Sequence[int]) -> bool:
    """Whether its last two sides are those. A side that a trace leaves open never is."""
    return (tensor.shape[-2] == size[0]) is True and (tensor.shape[-1] == size[1]) is True


def view(images: Tensor, size: Size | None) -> Tensor:
    """uint8 [B, C, H, W] resized with antialiasing. A size of None leaves them as they are."""
    if size is None or has_size(images, size):
        return images

    def resized(chunk: Tensor) -> Tensor:
        levels: Tensor = functional.interpolate(
            chunk.float(), size, mode="bilinear", antialias=True
        )
        return levels.round().byte()

    return joined(map_chunks(resized, images, None, shared=True))


def luma(images: Tensor) -> Tensor:
    """uint8 [B, 3, H, W] -> [B, 1, H, W]: ITU-R 601, with the integer weights that Pillow has."""
    red, green, blue = images.int().split(1, dim=1)
    weighted: Tensor = 19595 * red + 38470 * green + 7471 * blue
    return ((weighted + 32768) >> 16).byte()
