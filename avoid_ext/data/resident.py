"""Reads a tensor that is on an accelerator there, to the same bytes as the CPU's reader gives."""

import math
from collections.abc import Iterator
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from ..runtime.chunks import joined
from .layout import find_layout
from .names import Numbered
from .options import Input
from .records import Batch, Images, Preprocessing
from .views import Size, luma

SLAB_VALUES = 1 << 25  # converted at once; resizing takes about 20 bytes for each
FLOATS = (torch.float32, torch.float16, torch.bfloat16)


def resident_batches(
    images: Images, preprocessing: Preprocessing, batch_size: int
) -> Iterator[Batch] | None:
    """Batches whose runs are on the tensor's device. None for what `read_batches` must take: other
    inputs, rare forms such as alpha or 16 bits, and all that it would refuse."""
    options = Input.of(images)
    values = options.images
    if not isinstance(values, Tensor) or values.is_cpu or values.dim() < 3 or not values.numel():
        return None
    layout = find_layout(tuple(values.shape))
    if layout == "NHW" and len(values) == 3:  # it may be one colour image
        return None
    values = values.detach() if layout[0] == "N" else values.detach()[None]
    values = (
        values[:, None] if "C" not in layout else values.movedim(layout.index("C") - len(layout), 1)
    )
    if values.shape[1] not in (1, 3):
        return None
    if values.dtype != torch.uint8 and not (values.dtype in FLOATS and _in_unit_range(values)):
        return None
    size = values.shape[2], values.shape[3]
    channels = values.shape[1] if preprocessing.keeps_colour else preprocessing.channels

    def converted(slab: Tensor) -> Tensor:
        slab = slab.flip(1) if options.channel_order == "bgr" else slab
        slab = (255 * slab.float()).round_().byte() if slab.is_floating_point() else slab
        slab = resized_exactly(slab, preprocessing.size_for(size))
        slab = luma(slab) if slab.shape[1] > channels else slab
        return slab.expand(-1, channels, -1, -1).contiguous()

    def batch(start: int) -> Batch:
        some = values[start : start + batch_size]
        slabs = some.split(max(1, SLAB_VALUES // some.shape[1:].numel()))
        names = Numbered("", range(start, start + len(some)))
        return Batch([joined([converted(slab) for slab in slabs])], names, {}, [size] * len(some))

    return map(batch, range(0, len(values), batch_size))


def _in_unit_range(values: Tensor) -> bool:
    low, high = torch.stack(values.aminmax()).tolist()
    return bool(low * 255 >= -0.5 and high * 255 < 255.49)


def resized_exactly(images: Tensor, size: Size) -> Tensor:
    """Torch's antialiased bilinear resizing of uint8, which only its CPU has. Resizing floats would
    differ by a grey level here and there, which the texture notices."""
    for axis in (3, 2):
        if images.shape[axis] != size[axis - 2]:
            taps, weights, bits = _filter(images.shape[axis], size[axis - 2], images.device)
            sums = (images.movedim(axis, 3)[..., taps] * weights).sum(4, dtype=torch.int32)
            images = ((sums + (1 << bits - 1)) >> bits).clamp_(max=255).byte().movedim(3, axis)
    return images


@lru_cache(maxsize=32)
def _filter(before: int, after: int, device: torch.device) -> tuple[Tensor, Tensor, int]:
    """Each new pixel's old ones [after, K], their weights in fixed point, and its bits."""
    reach = max(before / after, 1)
    centres = before / after * (np.arange(after)[:, None] + 0.5)
    taps = (centres - reach + 0.5).astype(int).clip(min=0) + np.arange(2 * math.ceil(reach) + 1)
    weights = (1 - np.abs((taps - centres + 0.5) / reach)).clip(min=0) * (taps < before)
    weights /= weights.sum(1, keepdims=True)
    bits = next((n for n in range(22) if 0.5 + weights.max() * (2 << n) >= 1 << 15), 22)
    levels = torch.from_numpy((0.5 + weights * (1 << bits)).astype(np.int32))
    return torch.from_numpy(taps.clip(max=before - 1)).to(device), levels.to(device), bits
