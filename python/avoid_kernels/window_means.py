"""Local means of a map, for finding its worst place."""

import torch
from torch import Tensor

from . import reference
from .dispatch import has_cpu_kernel


def window_means(maps: Tensor, window: int) -> tuple[Tensor, Tensor]:
    """float32 [B, H, W] -> the mean of each square window, [B, H - window + 1, W - window + 1];
    and [B, 2], the largest of those beside the mean of the whole map."""
    if not has_cpu_kernel(maps):
        return reference.window_means(maps, window)
    results: tuple[Tensor, Tensor] = torch.ops.avoid_ext.window_means.default(maps, window)
    return results


def _fake(maps: Tensor, window: int) -> tuple[Tensor, Tensor]:
    batch, height, width = maps.shape
    return maps.new_empty(batch, height - window + 1, width - window + 1), maps.new_empty(batch, 2)


torch.library.register_fake("avoid_ext::window_means", _fake)
