"""Turns a torch function into a `RowProgram`, so that its formula is written only once.

The function runs on a batch of one row whose values are slot numbers. Slicing, stacking and
broadcasting then need no rule, since torch moves the numbers as it would the values. Arithmetic is
recorded, and `Rules` spells out torch's other functions in terms of that.
"""

from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any, ClassVar

import torch
from torch import Tensor

from .row_program import OPERATIONS, Builder, RowProgram

MOVES = {"cat", "dim", "flatten", "get", "getitem", "movedim", "split", "stack", "unsqueeze"}
ELEMENTWISE = OPERATIONS[: OPERATIONS.index("gather")]
Value = Any  # slots, a tensor of constants or a number


def trace(function: Callable[..., Tensor], examples: Sequence[Tensor]) -> RowProgram:
    """`function` maps float32 tensors [B, F] to one, row by row, and never branches on a value."""
    traced: Any = type("Slots", (Slots,), {"builder": (builder := Builder())})
    inputs = [builder.allocate(1, example.shape[1]).as_subclass(traced) for example in examples]
    return builder.finish(_plain(function(*inputs)), examples[0].device)


class Slots(Tensor):
    builder: ClassVar[Builder]

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = func.__name__.strip("_").removeprefix("linalg_"), kwargs or {}
        if name in ("cat", "stack") and not all(isinstance(part, Slots) for part in args[0]):
            raise NotImplementedError(f"a row program cannot {name} values with constants")
        if name in MOVES:
            return super().__torch_function__(func, types, args, kwargs)  # type: ignore[no-untyped-call]
        if name in ELEMENTWISE and set(kwargs) <= {"alpha"}:
            if (alpha := kwargs.get("alpha", 1)) != 1:
                args = args[0], args[1] * alpha
            result = cls.builder.elementwise(name, *map(_plain, args))
        elif name in vars(Rules):
            result = getattr(Rules, name)(*args, **kwargs)
        else:
            raise NotImplementedError(f"a row program cannot hold {func.__name__}")
        if func.__name__ == f"{name}_":
            _plain(args[0]).copy_(_plain(result))
        return result.as_subclass(cls) if type(result) is Tensor else result


def _plain(value: Value) -> Tensor:
    if isinstance(value, Slots):
        return value.as_subclass(Tensor)
    return torch.as_tensor(value).to("cpu", torch.float32)


def _extreme(name: str, first: Value, second: Value) -> Value:
    return first.builder.elementwise(name, _plain(first), _plain(second)).as_subclass(type(first))


class Rules:
    """Each has the name and the arguments of a torch function."""

    @staticmethod
    def sum(x: Value, dim: int, keepdim: bool = False) -> Value:
        total = x.builder.sum(_plain(x).movedim(dim, -1))
        return total.unsqueeze(dim) if keepdim else total

    @staticmethod
    def topk(x: Value, k: int) -> Value:
        values = x.builder.largest(_plain(x), k).as_subclass(type(x))
        return SimpleNamespace(values=values)

    @staticmethod
    def linear(x: Value, weight: Tensor, bias: Tensor | None = None) -> Value:
        product = x.builder.product(_plain(x), _plain(weight).T).as_subclass(type(x))
        return product if bias is None else product + bias

    @staticmethod
    def bmm(x: Value, matrices: Tensor) -> Value:
        pairs = zip(_plain(x), _plain(matrices), strict=True)
        return torch.stack([x.builder.product(rows, matrix) for rows, matrix in pairs])

    @staticmethod
    def clamp(x: Value, min: Value = None, max: Value = None) -> Value:
        x = x if min is None else _extreme("maximum", x, min)
        return x if max is None else _extreme("minimum", x, max)

    @staticmethod
    def relu(x: Value) -> Value:
        return x.clamp(min=0)

    @staticmethod
    def neg(x: Value) -> Value:
        return x * -1

    @staticmethod
    def rsub(x: Value, other: Value, alpha: float = 1) -> Value:
        return x * -alpha + other

    @staticmethod
    def mean(x: Value, dim: int) -> Value:
        return x.sum(dim) / x.shape[dim]

    @staticmethod
    def vecdot(x: Value, y: Value) -> Value:
        return (x * y).sum(-1)

    @staticmethod
    def normalize(x: Value, p: float, dim: int, eps: float, out: None) -> Value:
        if p != 2:
            raise NotImplementedError(f"a row program cannot hold a norm with p={p}")
        return x / (x * x).sum(dim, keepdim=True).sqrt().clamp(min=eps)

    @staticmethod
    def addcmul(x: Value, first: Value, second: Value) -> Value:
        return x + first * second

    @staticmethod
    def lerp(start: Value, end: Value, weight: float) -> Value:
        return (end - start) * weight + start

    @staticmethod
    def logsumexp(x: Value, dim: int) -> Value:
        x = x.movedim(dim, -1)
        peak = x.topk(1).values
        return (x - peak).exp().sum(-1).log() + peak[..., 0]

    @staticmethod
    def asinh(x: Value) -> Value:
        """Each side on its own, so that nothing cancels. The limit keeps the square finite."""
        sides = torch.stack([x, -x]).clamp(0, 1e18)
        logs = (sides + (sides * sides + 1).sqrt()).log()
        return logs[0] - logs[1]
