"""The ops of the int8 transformer in plain torch."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

ROTATED = 128


def attention(qkv: Tensor, heads: int, *, reduced: bool = False) -> Tensor:
    parts = (qkv.bfloat16() if reduced else qkv).unflatten(2, (3, heads, -1)).permute(2, 0, 3, 1, 4)
    return functional.scaled_dot_product_attention(*parts).transpose(1, 2).flatten(2).to(qkv.dtype)


def rotate(rows: Tensor) -> Tensor:
    """By Sylvester's Hadamard matrix, scaled so that it is its own inverse."""
    matrix = rows.new_ones(1, 1)
    while len(matrix) < ROTATED:
        matrix = torch.kron(rows.new_tensor([[1, 1], [1, -1]]), matrix)
    blocks: Tensor = rows.unflatten(1, (-1, ROTATED)) @ matrix / ROTATED**0.5
    return blocks.flatten(1)


def quantise(
    rows: Tensor, norm: Sequence[Tensor] = (), epsilon: float = 0.0
) -> tuple[Tensor, Tensor]:
    if norm:
        rows = functional.layer_norm(rows, rows.shape[1:], norm[0], norm[1], epsilon)
    rotated = rotate(rows)
    scales = rotated.abs().amax(1).clamp(min=1e-30) / 127
    return (rotated / scales[:, None]).round().to(torch.int8), scales


def dequantise(
    sums: Tensor, row_scales: Tensor, column_scales: Tensor, bias: Tensor, residual: Tensor | None
) -> Tensor:
    values = sums * row_scales[:, None] * column_scales + bias
    return values if residual is None else values + residual


def requantise_gelu(
    sums: Tensor, row_scales: Tensor, column_scales: Tensor, bias: Tensor
) -> tuple[Tensor, Tensor]:
    return quantise(functional.gelu(dequantise(sums, row_scales, column_scales, bias, None)))
