"""Torch functions that ONNX or its runtimes lack or compute differently, in simpler ones.

Whole numbers are kept in float32 throughout, since OpenVINO has neither int64 nor float64.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

WEIGHT_BITS, MOST_PRECISION = 15, 22  # of the fixed-point weights in torch's uint8 resampler
RESIZE_MODES = {"bilinear": "linear", "bicubic": "cubic"}


class PortableOps(TorchFunctionMode):
    """Within it, this thread's calls of the functions in `REPLACED` go to their replacements."""

    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        return REPLACED.get(func, func)(*args, **(kwargs or {}))


def interpolate(
    images: Tensor, size: Any = None, *, mode: str, antialias: Any = False, **options: Any
) -> Tensor:
    """`antialias` may depend on sides that the trace leaves open."""
    sides = size if isinstance(size, Sequence) else (size, size)
    if mode == "nearest-exact":
        rows, columns = map(_nearest, images.shape[2:], sides)
        return images.index_select(2, rows).index_select(3, columns)
    if isinstance(antialias, torch.SymBool):
        smooth, plain = (interpolate(images, size, mode=mode, antialias=x) for x in (True, False))
        return torch.where(torch.scalar_tensor(antialias, dtype=torch.bool), smooth, plain)
    if antialias:
        across = _resampled(images.permute(3, 2, 0, 1), sides[1], mode)
        return _resampled(across.transpose(0, 1), sides[0], mode).permute(2, 3, 0, 1)
    if (
        torch.compiler.is_exporting()
        and mode in RESIZE_MODES
        and size
        and not any(options.values())
    ):
        # Torch's own would be unrolled to find its shape, which takes seconds for open sides.
        shape = [*images.shape[:2], *sides]
        inputs = images, None, None, vector(shape)
        kind: dict[str, Any] = {"mode": RESIZE_MODES[mode]}
        return torch.onnx.ops.symbolic("Resize", inputs, kind, dtype=images.dtype, shape=shape)
    resized: Tensor = functional.interpolate(images, size, mode=mode, **options)
    return resized


def _nearest(old: int, new: int) -> Tensor:
    scale = _number(old) / _number(new)
    return ((_range(new) + 0.5) * scale).floor().minimum(_number(old - 1)).long()


def _resampled(lines: Tensor, new: int, mode: str) -> Tensor:
    """Along the first axis, with antialiasing. uint8 is rounded just as torch rounds it."""
    old, radius = lines.shape[0], 2 if mode == "bicubic" else 1
    before, after = _number(old), _number(new)
    longer, places = before.maximum(after), _range(new)[:, None]
    first = (((places + 0.5) * before - radius * longer) / after).floor()
    taps = first + _range(2 * radius * (old // new + 1) + 1)
    offsets = 2 * (taps - places) * after + (2 * places + 1) * (after - before)  # exact
    if mode == "bicubic":
        weights = _cubic(offsets.abs() / (2 * longer))
    else:
        weights = (2 * longer - offsets.abs()).relu()
    inside = taps.relu().minimum(before - 1)
    weights = weights * (inside == taps)
    totals, shape = weights.sum(1, keepdim=True), (new, *lines.shape[1:])
    gathered = functional.embedding(inside.long(), lines.flatten(1)).float()
    if lines.dtype != torch.uint8:
        return torch.bmm((weights / totals)[:, None], gathered).view(shape)
    # One pixel off by one can move a thumbnail's score by 7% of the normal spread. So each weight
    # is applied in two parts, whose sums float32 holds exactly.
    units = torch.tensor([2.0**bits for bits in range(1, MOST_PRECISION + 1)])
    unit = (units * ((weights / totals).max() * units + 0.5 < 2**WEIGHT_BITS)).max()
    fixed = _rounded_quotient(weights * unit, totals)
    high = (fixed / 256).floor()
    sums = torch.bmm(torch.stack([high, fixed - 256 * high], dim=1), gathered)
    levels: Tensor = (sums[:, 0] + (sums[:, 1] / 256).floor() + unit / 512) * (256 / unit)
    return levels.floor().clamp(max=255).byte().view(shape)


def _rounded_quotient(dividend: Tensor, divisor: Tensor) -> Tensor:
    """Exact for quotients below 2^15: the remainder, found a byte at a time, corrects it."""
    quotient, rest, left = (dividend / divisor).round(), dividend, divisor
    for place in (65536, 256, 1):
        part = (left / place).floor() * place
        rest, left = rest - quotient * part, left - part
    return quotient + (2 * rest >= divisor).float() - (2 * rest < -divisor).float()


def _cubic(x: Tensor) -> Tensor:
    """Keys' kernel with a = -0.5, which torch uses only when it antialiases."""
    near, far = (1.5 * x - 2.5) * x * x + 1, ((2.5 - 0.5 * x) * x - 4) * x + 2
    return torch.where(x < 1, near, far * (x < 2))


def adaptive_avg_pool2d(maps: Tensor, output_size: Any) -> Tensor:
    sides = output_size if isinstance(output_size, Sequence) else (output_size, output_size)
    down, across = map(_cell_means, maps.shape[-2:], sides)
    return down @ (maps @ across.T)


def _cell_means(old: int, new: int) -> Tensor:
    """[new, old]. A cell holds every pixel that it overlaps."""
    cells, pixels = _range(new)[:, None] * old, _range(old) * new
    members = ((pixels + new > cells) & (pixels < cells + old)).float()
    return members / members.sum(1, keepdim=True)


def _axis_by_axis(reduction: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """ONNX Runtime adds one value after another, which loses digits over a whole image."""

    def reduced(values: Tensor, *arguments: Any, **options: Any) -> Tensor:
        if len(arguments) != 1 or not isinstance(axes := arguments[0], tuple):
            return reduction(values, *arguments, **options)
        for axis in sorted((axis % values.dim() for axis in axes), reverse=True):
            values = reduction(values, axis, **options)
        return values

    return reduced


def logsigmoid(x: Tensor) -> Tensor:
    """The logarithm of a sigmoid would underflow."""
    return x.clamp(max=0) - (1 + (-x.abs()).exp()).log()


def expm1(x: Tensor) -> Tensor:
    """exp(x) - 1 would cancel."""
    return (x / 2).tanh() * (x.exp() + 1)


def fmin(first: Tensor, second: Tensor) -> Tensor:
    return second.where(first.isnan() | (second < first), first)


def shift_right(values: Tensor, bits: int) -> Tensor:
    """For values from 0 to 2^24. ONNX shifts only unsigned types."""
    return (values.float() / (1 << bits)).floor().to(values.dtype)


def vector(counts: Sequence[int]) -> Tensor:
    """int64, of numbers that the trace may leave open."""
    return torch.stack([torch.scalar_tensor(count, dtype=torch.int64) for count in counts])


def _range(count: int) -> Tensor:
    return torch.arange(count).float()


def _number(side: int) -> Tensor:
    return torch.scalar_tensor(side, dtype=torch.float32)


REPLACED: dict[Callable[..., Any], Callable[..., Any]] = {
    functional.interpolate: interpolate,
    functional.adaptive_avg_pool2d: adaptive_avg_pool2d,
    functional.logsigmoid: logsigmoid,
    torch.expm1: expm1,
    Tensor.__rshift__: shift_right,
    Tensor.fmin: fmin,
    Tensor.sum: _axis_by_axis(Tensor.sum),
    Tensor.mean: _axis_by_axis(Tensor.mean),
}
