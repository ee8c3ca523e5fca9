"""The one conversion behind every container: to 8 bits, then the size, then the channels."""

from functools import lru_cache

import numpy as np
import torch

from .records import FULL_RANGE, Array, Preprocessing


def convert(values: Array, preprocessing: Preprocessing) -> Array:
    """[N, 1 or 3, h, w] of any supported type -> uint8 [N, C, H, W]; the input if it is so."""
    return with_channels(shrink(values, preprocessing), preprocessing.channels)


def shrink(values: Array, preprocessing: Preprocessing) -> Array:
    """`convert`, but keeping the images' own channels."""
    pixels = _to_bytes(values, preprocessing.window)
    size = preprocessing.size_for(pixels.shape[2:])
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
    """Repeat grey, or take ITU-R 601 luma with the integer weights of Pillow's `convert("L")`."""
    if pixels.shape[1] == channels:
        return pixels
    if channels == 3:
        return pixels.repeat(3, axis=1)
    red, green, blue = (pixels[:, index, None].astype(np.uint32) for index in range(3))
    return np.asarray((19595 * red + 38470 * green + 7471 * blue + 32768) >> 16, np.uint8)


def as_tensor(pixels: Array) -> torch.Tensor:
    """A contiguous tensor, sharing the array's memory where torch can."""
    flags = pixels.flags
    # NumPy ignores the stride of an axis of length one, but torch refuses a negative one.
    shareable = flags.c_contiguous and flags.writeable and min(pixels.strides) >= 0
    return torch.from_numpy(pixels if shareable else pixels.copy(order="C"))


def is_grey(values: Array) -> Array:
    """[N, 1 or 3, H, W] -> bool [N]: whether all channels are equal."""
    return np.asarray((values[:, 1:] == values[:, :1]).all(axis=(1, 2, 3)))


def is_16_bit(values: Array) -> bool:
    return values.dtype.kind == "u" and values.dtype.itemsize == 2  # of either byte order


def _to_bytes(values: Array, window: tuple[int, int] | None) -> Array:
    if values.dtype == np.uint8:
        return values
    if is_16_bit(values):
        pixels: Array = (values >> 8).astype(np.uint8)  # as Pillow decodes 16-bit colour
        if window not in (None, FULL_RANGE):
            grey = is_grey(values)
            pixels[grey] = _window_table(window)[values[grey]]
        return pixels
    if values.dtype.kind == "b":
        return np.where(values, np.uint8(255), np.uint8(0))
    if values.dtype.kind == "f":
        return _floats_to_bytes(values)
    if values.dtype.kind not in "iu":
        raise ValueError(f"pixels must be integers, floats or booleans, got {values.dtype}")
    low, high = values.min(), values.max()
    if low < 0 or high > 255:
        raise ValueError(
            f"{values.dtype.name} pixels span {low} to {high}, outside 0 to 255; "
            "16-bit images must be uint16"
        )
    return values.astype(np.uint8)


def _floats_to_bytes(values: Array) -> Array:
    low, high = float(values.min()), float(values.max())
    if not np.isfinite([low, high]).all():
        raise ValueError("pixels contain NaN or infinity")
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


@lru_cache(maxsize=8)
def _window_table(window: tuple[int, int]) -> Array:
    """The byte for each 16-bit value: 256 equal bins across the window, saturating outside."""
    low, high = window
    offsets = np.arange(65536).clip(low, high) - low
    return np.asarray(offsets * 256 // (high - low + 1), np.uint8)
