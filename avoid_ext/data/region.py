"""Masks: of where to look, or of where a defect is."""

import os
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from .items import is_pil_image
from .parts import Encoded
from .views import Size, has_size

MOST_PIXELS = 1 << 22  # of the mask that a model keeps


def read_mask(mask: Any) -> Tensor:
    """An image file, a PIL image or an array -> bool [H, W], true where it is white or true."""
    from .readers.stills import decode, decode_image

    if isinstance(mask, str | os.PathLike):
        values = decode(Encoded(os.fsdecode(mask))).values[0].max(0)
    elif is_pil_image(mask):
        values = decode_image(mask)[0].max(0)
    else:
        values = mask.numpy(force=True) if isinstance(mask, Tensor) else np.asarray(mask)
    if values.ndim != 2 or not values.size:
        raise ValueError(f"a mask must be an image or an H,W array, got shape {values.shape}")
    return torch.from_numpy(values > values.max() / 2)  # a JPEG's black is not quite zero


def read_region(region: Any) -> Tensor:
    inside = read_mask(region)
    if not inside.any():
        raise ValueError("region is empty; it must be white or true where the detector is to look")
    scale = min(1, (MOST_PIXELS / inside.numel()) ** 0.5)
    return region_at(inside, (round(scale * inside.shape[0]), round(scale * inside.shape[1])))


def region_at(region: Tensor, size: Size) -> Tensor:
    """bool [H, W], stretched over an image of that size."""
    if has_size(region, size):
        return region
    return functional.interpolate(region[None, None].byte(), size, mode="nearest-exact")[0, 0] > 0
