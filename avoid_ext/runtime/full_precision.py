"""Keeps float32 scores the same on an accelerator as on the CPU, whatever the caller's settings.

TF32 has ten bits of mantissa, and cuDNN uses it by default. Torch's switches for it are global, so
setting them would change what the caller's other threads compute. A function mode is this thread's.
"""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

TF32_BITS = -(1 << 13)  # the sign, the exponent and ten bits of the mantissa


def _convolution(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
    *,
    output_padding: Any = None,
) -> Tensor:
    """Takes the arguments of `conv2d`. With an `output_padding` it is transposed."""
    axes = weight.dim() - 2

    def each(value: Any) -> list[int]:
        return list(value) if isinstance(value, list | tuple) else [value] * axes

    if unbatched := input.dim() < weight.dim():
        input = input[None]
    if padding == "same":
        totals = [d * (k - 1) for d, k in zip(each(dilation), weight.shape[2:], strict=True)]
        input = functional.pad(input, [x for n in totals[::-1] for x in (n // 2, n - n // 2)])
    cudnn = torch.backends.cudnn
    result = torch._convolution(
        *(input, weight, bias, each(stride), each(0 if isinstance(padding, str) else padding)),
        *(each(dilation), output_padding is not None, each(output_padding or 0), groups),
        benchmark=cudnn.benchmark,
        deterministic=cudnn.deterministic or torch.are_deterministic_algorithms_enabled(),
        cudnn_enabled=cudnn.enabled,
        allow_tf32=False,
    )
    return result[0] if unbatched else result


def _transposed(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Any = 1,
    padding: Any = 0,
    output_padding: Any = 0,
    groups: int = 1,
    dilation: Any = 1,
) -> Tensor:
    options = stride, padding, dilation, groups
    return _convolution(input, weight, bias, *options, output_padding=output_padding)


def _in_three_parts(
    product: Callable[..., Tensor], first: Tensor, second: Tensor, *rest: Any, **options: Any
) -> Tensor:
    """cuBLAS has no switch for one call. Each factor is a part that TF32 holds exactly plus a
    remainder, and three of their four products give 20 bits."""
    high = [(x.view(torch.int32) & TF32_BITS).view(torch.float32) for x in (first, second)]
    small = product(first - high[0], high[1]) + product(high[0], second - high[1])
    return product(*high, *rest, **options).add_(small)


def _anywhere(function: Callable[..., Tensor], maps: Tensor, *rest: Any, **options: Any) -> Tensor:
    """Apple's GPUs refuse some sizes and options of resizing, which the CPU then takes."""
    try:
        return function(maps, *rest, **options)
    except RuntimeError:
        return function(maps.cpu(), *rest, **options).to(maps.device)


Rules = dict[Any, Callable[..., Tensor]]
CONVOLUTIONS: Rules = {
    **dict.fromkeys([torch.conv1d, torch.conv2d, torch.conv3d], _convolution),
    **dict.fromkeys([getattr(torch, f"conv_transpose{n}d") for n in (1, 2, 3)], _transposed),
}
_products = [getattr(owner, name) for owner in (torch, Tensor) for name in ("matmul", "mm", "bmm")]
PRODUCTS: Rules = {x: partial(_in_three_parts, x) for x in (functional.linear, *_products)}
RESIZING: Rules = {
    x: partial(_anywhere, x) for x in (functional.adaptive_avg_pool2d, functional.interpolate)
}


class _Rerouted(TorchFunctionMode):
    """Training, autocast, compiled code and the CPU's tensors are left as they are."""

    def __init__(self, rules: Rules) -> None:
        self.rules = rules

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in self.rules and len(args) > (func in PRODUCTS) and not torch.is_grad_enabled():
            first = args[0]
            plain = first.dtype == torch.float32 and not first.is_cpu
            plain = plain and not torch.compiler.is_compiling()
            if plain and not torch.is_autocast_enabled(first.device.type):
                func = self.rules[func]
        return func(*args, **kwargs or {})


class _State(threading.local):
    active = False


_state = _State()


@contextmanager
def full_precision(device: torch.device) -> Iterator[None]:
    """For an accelerator. A compiler or an exporter gets the ordinary ops."""
    if torch.compiler.is_compiling() or _state.active:
        yield
        return
    tf32 = torch.backends.cuda.matmul.fp32_precision == "tf32"
    rules = CONVOLUTIONS | (PRODUCTS if tf32 else {}) | ({} if device.type == "cuda" else RESIZING)
    _state.active = True
    try:
        with _Rerouted(rules):
            yield
    finally:
        _state.active = False
