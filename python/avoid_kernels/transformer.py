"""What an int8 transformer needs between its products, which are torch's own.

A row is quantised on its own scale. It is first rotated, 128 channels at a time, by a Hadamard
matrix: that spreads a few large channels over all, and leaves a product of two rotated rows as it
was. On DINOv2 it cuts the rounding error of the features from 15% to 4%.
"""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import torch
from torch import Tensor

from . import reference
from .dispatch import has_cpu_kernel

_ops = torch.ops.avoid_ext


class Quantised(NamedTuple):
    """The rotated rows are about `levels * scales[:, None]`."""

    levels: Tensor  # int8 [M, K]
    scales: Tensor  # float32 [M]


def attention(qkv: Tensor, heads: int, *, reduced: bool = False) -> Tensor:
    """softmax(q k^T / sqrt(size)) v for each head: float32 [B, T, 3 E] -> [B, T, E].

    A head's size must be a multiple of 16. With `reduced`, both products are in bfloat16.
    """
    if not has_cpu_kernel(qkv):
        return reference.attention(qkv, heads, reduced=reduced)
    result: Tensor = _ops.attention.default(qkv, heads, reduced)
    return result


def quantise(rows: Tensor, norm: Sequence[Tensor] = (), epsilon: float = 0.0) -> Quantised:
    """For float32 [M, K], with K a multiple of 128. `norm` is a layer norm's weight and bias."""
    op = _ops.quantise.default if has_cpu_kernel(rows) else reference.quantise
    return Quantised(*op(rows, list(norm), epsilon))


def int8_linear(
    rows: Quantised, weight: Quantised, bias: Tensor, residual: Tensor | None = None
) -> Tensor:
    """rows weight^T + bias + residual, in float32."""
    op = _ops.dequantise.default if has_cpu_kernel(bias) else reference.dequantise
    result: Tensor = op(_sums(rows, weight), rows.scales, weight.scales, bias, residual)
    return result


def int8_linear_gelu(rows: Quantised, weight: Quantised, bias: Tensor) -> Quantised:
    """quantise(gelu(rows weight^T + bias))."""
    op = _ops.requantise_gelu.default if has_cpu_kernel(bias) else reference.requantise_gelu
    return Quantised(*op(_sums(rows, weight), rows.scales, weight.scales, bias))


@cache
def has_int8_products() -> bool:
    """Torch gives them to oneDNN on a CPU with VNNI. Held to older instructions, oneDNN
    saturates."""
    if not (torch.backends.mkldnn.enabled and torch.cpu._is_vnni_supported()):
        return False
    largest = torch.full((32, 128), 127, dtype=torch.int8, device="cpu")
    return bool((torch._int_mm(largest, largest.T) == 128 * 127**2).all())


def _sums(rows: Quantised, weight: Quantised) -> Tensor:
    if rows.levels.is_cpu and (torch.compiler.is_compiling() or has_int8_products()):
        return torch._int_mm(rows.levels, weight.levels.T)
    return (rows.levels.double() @ weight.levels.double().T).int()


def _fake_attention(qkv: Tensor, heads: int, reduced: bool) -> Tensor:
    return qkv.new_empty(*qkv.shape[:2], qkv.shape[2] // 3)


def _fake_levels(rows: Tensor, *_: object) -> tuple[Tensor, Tensor]:
    levels = rows.new_empty(rows.shape, dtype=torch.int8)
    return levels, rows.new_empty(rows.shape[:1], dtype=torch.float32)


def _fake_values(sums: Tensor, *_: object) -> Tensor:
    return sums.new_empty(sums.shape, dtype=torch.float32)


torch.library.register_fake("avoid_ext::attention", _fake_attention)
torch.library.register_fake("avoid_ext::quantise", _fake_levels)
torch.library.register_fake("avoid_ext::requantise_gelu", _fake_levels)
torch.library.register_fake("avoid_ext::dequantise", _fake_values)
