"""Many small steps of arithmetic on each row of a batch, as one op.

A program's reference implementation is the torch function from which `tracing.trace` made it.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

# These agree with csrc/row_program/row_program_math.h and csrc/common/product.h.
OPERATIONS = [
    "add",
    "sub",
    "mul",
    "div",
    "minimum",
    "maximum",
    "sqrt",
    "log",
    "exp",
    "gather",
    "sum",
    "largest",
    "product",
]
CONSTANT, LINE, STRIP, MOST_LARGEST = 1 << 30, 16, 64, 8


@dataclass(frozen=True)
class RowProgram:
    """Maps float32 inputs, each [B, F], to [B, outputs]."""

    steps: Tensor  # int32 [S, 6]: operation, out, count, first, second, length
    constants: Tensor
    slots: int
    outputs: int

    def __call__(self, *inputs: Tensor) -> Tensor:
        result: Tensor = torch.ops.avoid_ext.row_program.default(
            list(inputs), self.steps, self.constants, self.slots, self.outputs
        )
        return result


class Builder:
    """Collects steps. A value is an int64 tensor of slot numbers, or a float tensor of
    constants."""

    def __init__(self) -> None:
        self.steps: list[list[int]] = []
        self.constants: list[Tensor] = []
        self.slots = self.constant_count = 0

    def allocate(self, *shape: int) -> Tensor:
        first, self.slots = self.slots, self.slots + math.prod(shape)
        return torch.arange(first, self.slots, device="cpu").view(shape)

    def elementwise(self, operation: str, *operands: Tensor) -> Tensor:
        values = torch.broadcast_tensors(*operands)
        addresses = [self._address(value) for value in values]
        return self._step(operation, values[0].shape, addresses[0], addresses[-1])

    def sum(self, slots: Tensor) -> Tensor:
        """Over the last axis."""
        if slots.shape[-1] == 1:
            return slots[..., 0]
        first = self._address(slots)
        return self._step("sum", slots.shape[:-1], first, first, slots.shape[-1])

    def largest(self, slots: Tensor, count: int) -> Tensor:
        """Along the last axis."""
        if count > MOST_LARGEST:
            raise NotImplementedError(f"a row program finds at most {MOST_LARGEST} largest values")
        length = slots.shape[-1]
        firsts = [self._address(row) for row in slots.reshape(-1, length)]
        rows = [self._step("largest", (count,), first, first, length) for first in firsts]
        return torch.stack(rows).view(*slots.shape[:-1], count)

    def product(self, slots: Tensor, matrix: Tensor) -> Tensor:
        """[..., K] times constants [K, N]."""
        length, count = matrix.shape
        strips = functional.pad(matrix, (0, -count % LINE)).split(STRIP, dim=1)
        packed = self._constant(torch.cat([strip.flatten() for strip in strips]))
        firsts = [self._address(row) for row in slots.reshape(-1, length)]
        rows = [self._step("product", (count,), first, packed, length) for first in firsts]
        return torch.stack(rows).view(*slots.shape[:-1], count)

    def finish(self, outputs: Tensor, device: torch.device) -> RowProgram:
        self._gather(outputs)
        steps = torch.tensor(self.steps, dtype=torch.int32, device=device)
        constants = functional.pad(torch.cat(self.constants), (0, LINE)).to(device)
        return RowProgram(steps, constants, self.slots, outputs.numel())

    def _step(
        self, operation: str, shape: tuple[int, ...], first: int, second: int, length: int = 1
    ) -> Tensor:
        index = OPERATIONS.index(operation)
        self.steps.append([index, self.slots, math.prod(shape), first, second, length])
        return self.allocate(*shape)

    def _address(self, value: Tensor) -> int:
        """Of the values side by side, where a step can read them."""
        flat = value.flatten()
        if flat.is_floating_point():
            return self._constant(flat)
        return int((flat if (flat.diff() == 1).all() else self._gather(flat))[0])

    def _gather(self, slots: Tensor) -> Tensor:
        indices = self._constant(slots.flatten())
        return self._step("gather", slots.shape, 0, indices, self.slots)

    def _constant(self, values: Tensor) -> int:
        self.constants.append(functional.pad(values.float(), (0, -len(values) % LINE)))
        self.constant_count += len(self.constants[-1])
        return CONSTANT + self.constant_count - len(self.constants[-1])


def _fake(
    inputs: list[Tensor], steps: Tensor, constants: Tensor, slots: int, outputs: int
) -> Tensor:
    return constants.new_empty(inputs[0].shape[0], outputs)


torch.library.register_fake("avoid_ext::row_program", _fake)
