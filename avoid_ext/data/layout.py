"""Which axis of an array is which."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Literal, TypeAlias

import numpy as np
import torch

from ..runtime.threads import own_threads
from .alpha import without_alpha
from .records import MAX_LONG_SIDE, MAX_PIXELS, Array

SLAB_VALUES = 1 << 22  # converted at once: bounds the temporaries at 16 MB of float32
FEWEST_FLATTENED = 28 * 28
CHANNEL_COUNTS = (1, 2, 3, 4)  # grey or RGB, each with or without alpha

Layout: TypeAlias = Literal["HW", "HWC", "CHW", "NHW", "NHWC", "NCHW"]


def check_pixel_count(height: int, width: int, most: int = MAX_PIXELS) -> None:
    if height * width > most:
        raise ValueError(f"{width} x {height} pixels is past the limit of {most:,} pixels an image")
    if max(height, width) > MAX_LONG_SIDE:
        raise ValueError(f"{width} x {height} pixels is past the limit of {MAX_LONG_SIDE:,} a side")
    if height * width == 0:
        raise ValueError(f"an image of {width} x {height} has no pixels")


@lru_cache(maxsize=256)
def find_layout(shape: tuple[int, ...], *, single: bool = False) -> Layout:
    """Name the axes. With `single`, three axes are one image if they can be; otherwise N,H,W."""
    layout: Layout
    if len(shape) == 2:
        layout = "HW"
    elif len(shape) == 3 and not single:
        layout = "HWC" if shape[2] in CHANNEL_COUNTS and shape[0] > 0 else "NHW"
    elif len(shape) == 3 and min(shape) > max(CHANNEL_COUNTS):
        layout = "NHW"
    elif len(shape) == 3:
        layout = "CHW" if _has_channels_first(shape) else "HWC"
    elif len(shape) == 4:
        layout = "NCHW" if _has_channels_first(shape) else "NHWC"
    else:
        raise ValueError(f"an array of shape {shape} is not images: use N,H,W, N,H,W,C or N,C,H,W")
    check_pixel_count(shape[layout.index("H")], shape[layout.index("W")])
    return layout


def _has_channels_first(shape: tuple[int, ...]) -> bool:
    first, last = shape[-3] in CHANNEL_COUNTS, shape[-1] in CHANNEL_COUNTS
    if first and last:
        raise ValueError(
            f"ambiguous axis order in shape {shape}: the channels could come first or last"
        )
    if not (first or last):
        raise ValueError(f"shape {shape} has no axis of 1 to 4 channels before or after H,W")
    return first


def slab_length(shape: Sequence[int]) -> int:
    """How many entries along the first axis to convert at once."""
    return max(1, SLAB_VALUES // math.prod(shape[1:]))


def as_nchw(values: Array | torch.Tensor, layout: Layout) -> Array:
    """A [N, 1 or 3, H, W] view without alpha; a copy only where NumPy cannot see a tensor."""
    if isinstance(values, torch.Tensor):
        if values.dtype == torch.bfloat16:
            with own_threads():
                values = values.float()
        values = values.numpy(force=True)
    if layout == "HW":
        _refuse_rows_of_pixels(values)
    if layout[0] != "N":
        values = values[None]
    if "C" not in layout:
        return values[:, None]
    if layout[-1] == "C":
        return without_alpha(values.transpose(0, 3, 1, 2))
    if values.shape[1] % 2 == 0 and (values[:, -1] != values[:, -1, :1, :1]).any():
        raise ValueError(
            f"{values.shape[1]} planes of {values.shape[2]} x {values.shape[3]} could be a batch, "
            "or one image with alpha; pass a batch as N,1,H,W, and an image with its channels last"
        )
    return values if values.shape[1] % 2 else values[:, :-1]


def _refuse_rows_of_pixels(values: Array) -> None:
    """A matrix as scikit-learn has it, in which each row is a flattened square image."""
    height, width = values.shape
    squares = [width // colours for colours in (1, 3) if width % colours == 0]
    if width < FEWEST_FLATTENED or height == width or all(math.isqrt(x) ** 2 != x for x in squares):
        return
    rows = values[:: max(1, height // 256)], values[1 :: max(1, height // 256)]
    first, second = (x[: len(rows[1])].astype(np.float32) for x in rows)
    is_strip = width > 16 * height
    if is_strip or np.abs(first - second).mean() > 0.9 * np.abs(first - second[::-1]).mean() > 0:
        raise ValueError(
            f"an array of shape {values.shape} looks like {height} flattened images; reshape it to "
            "N,H,W,C, or to H,W,1 if it is one image"
        )
