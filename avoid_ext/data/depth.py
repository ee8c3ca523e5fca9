"""Brings pixels of any type to 8 bits, and refuses those that a model would only see as blank."""

from functools import lru_cache

import numpy as np

from .parts import Block
from .records import Array, Preprocessing

EIGHT_BIT, DEEP = "8-bit", "deep"
FEWEST_HIGH_LEVELS = 64  # that a 16-bit image's high byte must reach, if there is no window
Window = tuple[float, float]


def is_grey(values: Array) -> Array:
    """[N, 1 or 3, H, W] -> bool [N]: whether all channels are equal."""
    return np.asarray((values[:, 1:] == values[:, :1]).all(axis=(1, 2, 3)))


def is_deep(block: Block) -> bool:
    """Whether it has more than 8 bits to bring through a window. Floats in memory are in [0, 1]."""
    kind, size = block.values.dtype.kind, block.values.dtype.itemsize
    return (kind, size) == ("u", 2) or (block.from_file and (kind in "if" or size > 1))


def to_bytes(block: Block, preprocessing: Preprocessing) -> Array:
    values, window, depths = block.values, preprocessing.window, preprocessing.depths
    if not is_deep(block):
        if block.from_file and depths == (DEEP,):
            raise ValueError(
                "it has 8 bits, and the model was fitted to images of more; give the original file"
            )
        return _plain_to_bytes(values)
    if (values.dtype.kind, values.dtype.itemsize) == ("u", 2):
        return _16_bits_to_bytes(values, window, colour=depths is not None)
    low, high = _extremes(values)
    is_plain = low >= 0 and high <= (1 if values.dtype.kind == "f" else 255)
    if window and not (
        is_plain and (depths is None or (values.dtype.kind == "f" and window[1] > 2))
    ):
        return _through(window, values)
    if not is_plain:
        raise ValueError(
            f"its {values.dtype.name} pixels span {low:.4g} to {high:.4g}, and the model was "
            "fitted to 8-bit images; fit one to images like this, or convert it to 8 bits"
        )
    return _plain_to_bytes(values)


def _16_bits_to_bytes(values: Array, window: Window | None, *, colour: bool) -> Array:
    """Without `colour`, only grey images take the window, and the others keep their high byte."""
    windowed = np.full(len(values), window is not None) & (colour or is_grey(values))
    pixels: Array = (values >> 8).astype(np.uint8)
    for image in values[~windowed] if not windowed.all() else ():
        widened = not (image[..., ::7] & 255).any() or not (image[..., ::7] % 257).any()
        if image.max() >> 8 < FEWEST_HIGH_LEVELS and not widened:
            raise ValueError(
                f"its 16-bit pixels reach only {image.max()}, which a model fitted to 8-bit images "
                "would see as dark; fit one to images like this, or convert it to 8 bits"
            )
    if window and windowed.any():
        highest, lowest = values.max((1, 2, 3)), values.min((1, 2, 3))
        if window[0] > 255 and (windowed & (highest <= 255) & (highest - lowest > 127)).any():
            raise ValueError(
                f"it holds 8-bit levels in 16 bits, and the model's begin at {window[0]:g}; "
                "give the original file"
            )
        pixels[windowed] = window_table(window)[values[windowed]]
    return pixels


def _through(window: Window, values: Array) -> Array:
    """256 equal bins across the window, saturating outside. Whole numbers have a bin's width."""
    low, high = window
    width = high - low + isinstance(low, int)
    return np.asarray(((values.astype(np.float64) - low) * 256 / width).clip(0, 255), np.uint8)


@lru_cache(maxsize=8)
def window_table(window: Window) -> Array:
    """uint8 [65536], the level of each 16-bit value."""
    return _through(window, np.arange(65536))


def _extremes(values: Array) -> tuple[float, float]:
    low, high = float(values.min()), float(values.max())
    if not np.isfinite([low, high]).all():
        raise ValueError("pixels contain NaN or infinity")
    return low, high


def _plain_to_bytes(values: Array) -> Array:
    if values.dtype == np.uint8:
        return values
    if values.dtype.kind == "b":
        return np.where(values, np.uint8(255), np.uint8(0))
    if values.dtype.kind not in "iuf":
        raise ValueError(f"pixels must be integers, floats or booleans, got {values.dtype}")
    low, high = _extremes(values)
    if values.dtype.kind == "f":
        return _floats_to_bytes(values, low, high)
    if low < 0 or high > 255:
        raise ValueError(
            f"{values.dtype.name} pixels span {low:.0f} to {high:.0f}, outside 0 to 255; "
            "16-bit images must be uint16"
        )
    return values.astype(np.uint8)


def _floats_to_bytes(values: Array, low: float, high: float) -> Array:
    # Half a grey level of slack lets through the rounding errors of earlier arithmetic.
    if low * 255 < -0.5 or high * 255 >= 255.49:
        advice = (
            "they look normalised, so leave out the normalisation"
            if low < 0
            else "scale them, or pass values of 0 to 255 as uint8"
        )
        raise ValueError(f"float pixels span {low:.4g} to {high:.4g}, outside [0, 1]: {advice}")
    levels = np.multiply(values, 255, dtype=np.float32)
    pixels: Array = np.rint(levels, out=levels).astype(np.uint8)
    return pixels
