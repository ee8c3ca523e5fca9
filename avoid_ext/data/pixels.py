"""The one conversion behind every container: to 8 bits, then the size, then the channels."""

from functools import reduce

import numpy as np
import torch

from .depth import to_bytes
from .parts import Block
from .records import Array, Preprocessing
from .views import luma


def convert(block: Block, preprocessing: Preprocessing) -> Array:
    """The block's images as uint8 [N, C, H, W]; its own array if that is so already."""
    pixels = shrink(block, preprocessing)
    if preprocessing.keeps_colour and pixels.shape[1] == 3 and colour_range(pixels) > 1:
        return pixels
    return with_channels(pixels, preprocessing.channels)


def shrink(block: Block, preprocessing: Preprocessing) -> Array:
    """`convert`, but keeping the images' own channels."""
    pixels, size = to_bytes(block, preprocessing), preprocessing.size_for(block.size)
    if pixels.shape[2:] == size:
        return pixels
    # Channels-last uint8 is torch's vectorised path. It works in integers, channel by channel,
    # so the result does not depend on the batch, and grey saved as RGB stays grey.
    resized: torch.Tensor = torch.nn.functional.interpolate(
        as_tensor(_interleaved(pixels)).permute(0, 3, 1, 2),
        size,
        mode="bilinear",
        antialias=True,
    )
    return resized[:, : pixels.shape[1]].numpy()


def _interleaved(pixels: Array) -> Array:
    """[N, H, W, C]. Colours that were cut out of RGBA keep the fourth byte, to save a slow copy."""
    colours, whole = pixels.transpose(0, 2, 3, 1), pixels.base
    if isinstance(whole, np.ndarray) and whole.size == 4 * colours[..., 0].size:
        padded = whole.reshape(*colours.shape[:3], 4)
        if _place(padded[..., :3]) == _place(colours):
            return padded
    return colours


def _place(view: Array) -> tuple[object, ...]:
    strides = [stride for stride, size in zip(view.strides, view.shape, strict=True) if size > 1]
    return view.ctypes.data, view.dtype, view.shape, strides


def with_channels(pixels: Array, channels: int) -> Array:
    """Repeat grey, or take the luma of colour."""
    if pixels.shape[1] == channels:
        return pixels
    if channels == 3:
        return pixels.repeat(3, axis=1)
    return luma(as_tensor(pixels)).numpy()


def as_tensor(pixels: Array) -> torch.Tensor:
    """A contiguous tensor, sharing the array's memory where torch can."""
    flags = pixels.flags
    # NumPy ignores the stride of an axis of length one, but torch refuses a negative one.
    shareable = flags.c_contiguous and flags.writeable and min(pixels.strides) >= 0
    return torch.from_numpy(pixels if shareable else pixels.copy(order="C"))


def colour_range(values: Array) -> int:
    """The most that any pixel's colours differ."""
    channels = values.swapaxes(0, 1)
    return int((reduce(np.maximum, channels) - reduce(np.minimum, channels)).max(initial=0))
