"""A linear layer on the kernels' threads, with a result that does not depend on the batch."""

from typing import Any

import torch
from torch import Tensor

from . import reference
from .dispatch import has_cpu_kernel


def linear(
    rows: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    relu: bool = False,
    reduced: bool = False,
) -> Tensor:
    """rows weight^T + bias.

    Args:
        rows: float32 [M, K], with any strides.
        weight: float32 [N, K], with any strides.
        bias: float32 [N].
        relu: clamp the result at zero.
        reduced: round both factors to bfloat16. The sums stay float32.
    """
    if not has_cpu_kernel(rows):
        return reference.linear(rows, weight, bias, relu=relu, reduced=reduced)
    result: Tensor = torch.ops.avoid_ext.linear.default(rows, weight, bias, relu, reduced)
    return result


def _fake(rows: Tensor, weight: Tensor, bias: Tensor | None, relu: bool, reduced: bool) -> Tensor:
    return rows.new_empty(rows.shape[0], weight.shape[0])


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:2], output if inputs[3] else None)


def _backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
    rows, weight, rectified = ctx.saved_tensors
    slopes = upstream if rectified is None else upstream * rectified.sign()
    needed = ctx.needs_input_grad
    return (
        linear(slopes, weight.T) if needed[0] else None,
        linear(slopes.T, rows.T) if needed[1] else None,
        slopes.sum(0) if needed[2] else None,
        None,
        None,
    )


torch.library.register_fake("avoid_ext::linear", _fake)
torch.library.register_autograd("avoid_ext::linear", _backward, setup_context=_save)
