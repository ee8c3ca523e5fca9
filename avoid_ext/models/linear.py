"""Large float32 matrix products on oneDNN, where torch already runs its CPU convolutions.

Torch sends them to MKL, which is two to four times slower on AMD processors.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

# With fewer weights and fewer multiplications, oneDNN's longer start costs more than it saves.
MANY_WEIGHTS, MANY_PRODUCTS = 1 << 18, 1 << 22
HAS_ONEDNN = torch.backends.mkldnn.is_available()


def linear(rows: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Equals `functional.linear`."""
    if torch.compiler.is_compiling() or not _suits_onednn(rows, weight):
        return functional.linear(rows, weight, bias)
    if torch.is_grad_enabled():
        return functional.linear(rows.to_mkldnn(), weight, bias).to_dense()
    # The op that torch.compile emits. It has no gradient, and spares the two conversions.
    product: Tensor = torch.ops.mkldnn._linear_pointwise.default(rows, weight, bias, "none", [], "")
    return product


def _suits_onednn(rows: Tensor, weight: Tensor) -> bool:
    return (
        (weight.numel() >= MANY_WEIGHTS or rows.numel() * len(weight) >= MANY_PRODUCTS)
        and HAS_ONEDNN
        and rows.is_cpu
        and rows.dtype == weight.dtype == torch.float32
        and rows.numel() > 0
        and not torch.is_autocast_enabled("cpu")
    )


class Linear(nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        return linear(input, self.weight, self.bias)
