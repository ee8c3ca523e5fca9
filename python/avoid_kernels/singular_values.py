"""The singular spectrum of each channel, and the rank that reaches a given error."""

import torch
from torch import Tensor

from . import reference
from .dispatch import has_kernel


def singular_values(images: Tensor) -> Tensor:
    """`torch.linalg.svdvals(images.float())`, to 1e-5 of each channel's largest value.

    Args:
        images: [B, C, H, W] uint8 or int16, with H and W from 1 to 256.

    Returns:
        float32 [B, C, min(H, W)] in grey levels, descending.
    """
    if not has_kernel(images):
        return reference.singular_values(images, torch.float32)
    result: Tensor = torch.ops.avoid_ext.singular_values.default(images)
    return result


def rank_search(images: Tensor, tolerance: float) -> Tensor:
    """The smallest n >= 1 with sqrt(sum_channels sum_(i > n) value_i^2 / (C H W)) <= tolerance.

    That is the RMS error left when each channel is cut to rank n.

    Args:
        images: [B, C, H, W] uint8 or int16, with H and W from 1 to 256.
        tolerance: an RMS error in grey levels.

    Returns:
        int64 [B].
    """
    if not has_kernel(images):
        return reference.rank_search(images, tolerance, torch.float32)
    result: Tensor = torch.ops.avoid_ext.rank_search.default(images, tolerance)
    return result


def _fake_values(images: Tensor) -> Tensor:
    batch, channels, height, width = images.shape
    return images.new_empty((batch, channels, torch.sym_min(height, width)), dtype=torch.float32)


def _fake_ranks(images: Tensor, tolerance: float) -> Tensor:
    return images.new_empty(images.shape[:1], dtype=torch.int64)


torch.library.register_fake("avoid_ext::singular_values", _fake_values)
torch.library.register_fake("avoid_ext::rank_search", _fake_ranks)
