"""The search of a memory bank, without a matrix of distances."""

import torch
from torch import Tensor

from . import reference
from .dispatch import has_cpu_kernel


def nearest_rows(points: Tensor, bank: Tensor, halves: Tensor) -> Tensor:
    """argmax_j (point . bank_j + halves_j), which is the nearest row if halves_j = -|bank_j|^2 / 2.

    The CPU multiplies in bfloat16 where it can, and settles close calls in float32.

    Args:
        points: float32 [M, F].
        bank: float32 [N, F].
        halves: float32 [N]; a very low value hides that row.

    Returns:
        int64 [M].
    """
    if not has_cpu_kernel(points):
        return reference.nearest_rows(points, bank, halves)
    result: Tensor = torch.ops.avoid_ext.nearest_rows.default(points, bank, halves)
    return result


def _fake(points: Tensor, bank: Tensor, halves: Tensor) -> Tensor:
    return points.new_empty(points.shape[:1], dtype=torch.int64)


torch.library.register_fake("avoid_ext::nearest_rows", _fake)
