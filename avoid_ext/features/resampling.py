"""Bicubic resizing along one axis."""

from functools import lru_cache

import torch
from torch import Tensor
from torch.nn import functional

from avoid_kernels import has_cpu_kernel

TAPS, LONGEST = 4, 1024  # finding the taps takes the square of the length


def resized_along(images: Tensor, axis: int, length: int) -> Tensor:
    """For float [B, C, H, W]. Torch's CPU kernel takes 16 taps a pixel, one pixel at a time, so
    there the same weights are applied to whole lines."""
    if torch.compiler.is_compiling() or not has_cpu_kernel(images) or images.shape[axis] > LONGEST:
        return _interpolated(images, axis, length)
    lines = images.movedim(axis, 0)
    indices, weights = _taps(len(lines), length)
    table = lines.flatten(1).contiguous()
    sums = functional.embedding_bag(indices, table, mode="sum", per_sample_weights=weights)
    return sums.view(length, *lines.shape[1:]).movedim(0, axis).contiguous()


def _interpolated(images: Tensor, axis: int, length: int) -> Tensor:
    size = list(images.shape[2:])
    size[axis - 2] = length
    resized: Tensor = functional.interpolate(images, size, mode="bicubic")
    return resized


@lru_cache(maxsize=256)
def _taps(before: int, after: int) -> tuple[Tensor, Tensor]:
    """Each new line's sources and their weights, as torch's resizing of the identity shows them."""
    matrix = _interpolated(
        torch.eye(before, dtype=torch.float32, device="cpu")[None, None], 2, after
    )[0, 0]
    indices = matrix.abs().topk(min(TAPS, before)).indices
    return indices, matrix.gather(1, indices)
