"""Runs small torch functions of feature vectors as native row programs."""

from collections.abc import Callable

import torch
from torch import Tensor

from avoid_kernels import RowProgram, has_kernel, trace


class Programs(dict[str, RowProgram]):
    """Each is traced at its first use. It copies the tensors that its function reads, so their
    owner must clear it whenever they change or move."""

    def run(self, function: Callable[..., Tensor], *inputs: Tensor) -> Tensor:
        """`function(*inputs)`, for float32 [B, F]. A compiler gets the function itself."""
        if torch.compiler.is_compiling() or not has_kernel(inputs[0]):
            return function(*inputs)
        if (name := function.__name__) not in self:
            self[name] = trace(function, inputs)
        return self[name](*inputs)
