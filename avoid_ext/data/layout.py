"""Which axis of an array is which."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Literal, TypeAlias

import torch

from .records import MAX_PIXELS, Array

SLAB_VALUES = 1 << 22  # converted at once: bounds the temporaries at 16 MB of float32
CHANNEL_COUNTS = (1, 2, 3, 4)  # grey or RGB, each with or without alpha

Layout: TypeAlias = Literal["HW", "HWC", "CHW", "NHW", "NHWC", "NCHW"]


def check_pixel_count(height: int, width: int) -> None:
    if height * width > MAX_PIXELS:
        raise ValueError(
            f"{width} x {height} pixels is past the limit of {MAX_PIXELS:,} pixels an image"
        )
    if height * width == 0:
        raise ValueError(f"an image of {width} x {height} has no pixels")


@lru_cache(maxsize=256)
def find_layout(shape: tuple[int, ...], *, single: bool = False) -> Layout:
    """Name the axes. With `single`, three axes are one image; otherwise N,H,W is preferred."""
    layout: Layout
    if len(shape) == 2:
        layout = "HW"
    elif len(shape) == 3 and not single:
        layout = "HWC" if shape[2] in CHANNEL_COUNTS and shape[0] > 0 else "NHW"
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
        values = (values.float() if values.dtype == torch.bfloat16 else values).numpy(force=True)
    if layout[0] != "N":
        values = values[None]
    if "C" not in layout:
        return values[:, None]
    if layout[-1] == "C":
        values = values.transpose(0, 3, 1, 2)
    return values if values.shape[1] % 2 else values[:, :-1]
