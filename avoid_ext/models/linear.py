"""Sends float32 matrix products to the native op, which has the package's threads."""

import torch
from torch import Tensor, nn
from torch.nn import functional

import avoid_kernels


def linear(rows: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Equals `functional.linear`."""
    plain = rows.dtype == weight.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
    if not (plain and avoid_kernels.has_cpu_kernel(rows)):
        return functional.linear(rows, weight, bias)
    return avoid_kernels.linear(rows.flatten(0, -2), weight, bias).view(
        *rows.shape[:-1], len(weight)
    )


class Linear(nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        return linear(input, self.weight, self.bias)
