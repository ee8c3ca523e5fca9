"""Autograd for a kernel that computes a loss and its gradients in one pass."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor


class _Known(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, loss: Tensor, gradients: Sequence[Tensor], *inputs: Tensor) -> Tensor:
        ctx.gradients = gradients
        return loss.clone()

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        return None, None, *(upstream * gradient for gradient in ctx.gradients)


def with_gradients(loss: Tensor, inputs: Sequence[Tensor], gradients: Sequence[Tensor]) -> Tensor:
    """The scalar `loss`, as a function of `inputs` that has these gradients."""
    result: Tensor = _Known.apply(loss, gradients, *inputs)
    return result


def split_like(flat: Tensor, weights: Sequence[Tensor]) -> list[Tensor]:
    """Views of gradients that lie end to end. Those of a convolution are channels-last."""
    parts = flat.split([weight.numel() for weight in weights])
    return [
        part.view(weight.movedim(1, -1).shape).movedim(-1, 1) if weight.dim() > 1 else part
        for part, weight in zip(parts, weights, strict=True)
    ]
