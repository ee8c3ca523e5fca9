"""Large float32 matrix products on oneDNN, where torch already runs its CPU convolutions.

Torch sends them to MKL, which is two to four times slower on AMD processors.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

FEWEST_WEIGHTS = 1 << 18  # below this, oneDNN's longer start costs more than it saves
HAS_ONEDNN = torch.backends.mkldnn.is_available()


def linear(rows: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`functional.linear` for `rows` of two axes."""
    if (
        torch.compiler.is_compiling()
        or weight.numel() < FEWEST_WEIGHTS
        or not (HAS_ONEDNN and rows.is_cpu and rows.dtype == weight.dtype == torch.float32)
        or torch.is_autocast_enabled("cpu")
        or not len(rows)
    ):
        return functional.linear(rows, weight, bias)
    if torch.is_grad_enabled():
        return functional.linear(rows.to_mkldnn(), weight, bias).to_dense()
    # The op that torch.compile emits. It has no gradient, and spares the two conversions.
    product: Tensor = torch.ops.mkldnn._linear_pointwise.default(rows, weight, bias, "none", [], "")
    return product


class Linear(nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        return linear(input, self.weight, self.bias)
