"""Checks each kernel on a device against its reference in float64, on a tiny input."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from . import reference, transformer
from .dispatch import has_kernel, kernels_only, references_only
from .image_statistics import image_statistics
from .linear import linear
from .lstm_prior_kl import lstm_prior_kl
from .mixture_log_prob import mixture_log_prob
from .nearest_rows import nearest_rows
from .row_program import RowProgram
from .singular_values import rank_search, singular_values
from .tracing import trace
from .vae_layers import decoder_log_prob, decoder_loss, encoder_features
from .window_means import window_means

Function = Callable[..., Tensor]
Case = tuple[Function, Function, list[Any]]  # a kernel, its definition and their arguments

PRIOR_SHAPES = [
    (256, 1),
    (256, 64),
    (256,),
    (256,),
    (64, 64),
    (64,),
    (32, 64),
    (32,),
    (2, 32),
    (2,),
]
TOLERANCE = 1e-4  # of the largest expected value
INT8_TOLERANCE = 1e-2  # a value near a tie may round to the other level


def check_kernels(device: torch.device) -> dict[str, bool]:
    """Whether each kernel runs, and agrees with its reference implementation."""
    return {name: fault is None for name, fault in kernel_faults(device).items()}


def kernel_faults(device: torch.device) -> dict[str, str | None]:
    """For each kernel of that device, what is wrong with it, or None."""
    with torch.inference_mode(False), torch.no_grad(), torch.device("cpu"):
        return {name: _fault(*case, device) for name, case in cases(device).items()}


def cases(device: torch.device, batch: int = 3, size: tuple[int, int] = (9, 13)) -> dict[str, Case]:
    """The arguments are on the CPU. The ops that CUDA leaves to torch have a case only there."""
    generator = torch.Generator("cpu").manual_seed(0)

    def normal(*shape: int) -> Tensor:
        return torch.randn(shape, generator=generator, dtype=torch.float32, device="cpu")

    def layers(*shapes: tuple[int, ...]) -> list[Tensor]:
        return [0.2 * normal(*part) for shape in shapes for part in (shape, shape[:1])]

    images = torch.randint(256, (batch, 3, *size), generator=generator, device="cpu").byte()
    params, rows = normal(batch, *size, 20).permute(0, 3, 1, 2), normal(batch, 128)
    latents = [*normal(3, batch, size[1]), [0.2 * normal(*shape) for shape in PRIOR_SHAPES]]
    decoding = [normal(batch, *size, 16), images, layers((16, 16, 1, 1), (30, 16, 1, 1))]
    found: dict[str, Case] = {
        "singular_values": (singular_values, reference.singular_values, [images]),
        "rank_search": (rank_search, reference.rank_search, [images, 20.0]),
        "image_statistics": (image_statistics, reference.image_statistics, [images]),
    }
    # Under `references_only` an op is its own definition.
    ops: dict[str, tuple[Function, list[Any]]] = {
        "mixture_log_prob": (mixture_log_prob, [params, images]),
        "mixture_log_prob, backward": (partial(_gradients, mixture_log_prob), [params, images]),
        "lstm_prior_kl": (lstm_prior_kl, latents),
        "lstm_prior_kl, backward": (partial(_gradients, lstm_prior_kl), latents),
        "row_program": (partial(_traced, {}), [rows, 0.1 * normal(24, 128)]),
        "decoder_log_prob": (partial(decoder_log_prob, per_pixel=True), decoding),
    }
    if device.type == "cpu":
        encoding, bank = [images, layers((16, 3, 3, 3), (16, 16, 2, 2))], normal(40, 128)
        ops |= {
            "decoder_log_prob, backward": (partial(_gradients, decoder_loss), decoding),
            "encoder_features": (encoder_features, encoding),
            "encoder_features, backward": (partial(_gradients, encoder_features), encoding),
            "linear": (linear, [rows, *layers((24, 128))]),
            "nearest_rows": (nearest_rows, [rows, bank, -0.5 * bank.square().sum(1)]),
            "window_means": (lambda maps: window_means(maps, 5)[0], [normal(batch, *size)]),
            "attention": (transformer.attention, [normal(batch, size[1], 96), 2]),
            "int8_linear": (_int8_layers, [rows, *layers((128, 128))]),
        }
    return found | {name: (op, op, arguments) for name, (op, arguments) in ops.items()}


def converted(value: Any, change: Callable[[Tensor], Tensor]) -> Any:
    """The same nested lists, with each tensor changed."""
    if isinstance(value, list):
        return [converted(item, change) for item in value]
    return change(value) if isinstance(value, Tensor) else value


def _fault(
    kernel: Function, definition: Function, arguments: Any, device: torch.device
) -> str | None:
    try:
        with kernels_only():
            found = kernel(*converted(arguments, lambda tensor: tensor.to(device))).cpu()
    except RuntimeError as error:
        return "fails with: " + str(error).strip().partition("\n")[0]
    with references_only():
        exact = converted(arguments, lambda x: x.double() if x.is_floating_point() else x)
        wanted = definition(*exact)
    tolerance = INT8_TOLERANCE if kernel is _int8_layers else TOLERANCE
    agrees = (found - wanted).abs().max() <= tolerance * wanted.abs().max()
    return None if agrees else "disagrees with its reference implementation"


def _gradients(function: Function, *arguments: Any) -> Tensor:
    """Of the function's sum, by every floating-point argument, end to end."""
    leaves = []

    def leaf(tensor: Tensor) -> Tensor:
        if tensor.is_floating_point():
            leaves.append(tensor := tensor.detach().requires_grad_())
        return tensor

    with torch.enable_grad():
        total = function(*converted(list(arguments), leaf)).sum()
    return torch.cat([part.flatten() for part in torch.autograd.grad(total, leaves)])


def _arithmetic(rows: Tensor, weight: Tensor) -> Tensor:
    """Has every operation of a row program."""
    sums = functional.linear(functional.normalize(rows), weight)
    parts = [torch.asinh(sums.topk(3).values), sums.logsumexp(1)[:, None], sums[:, ::5]]
    return torch.cat(parts, dim=1)


def _traced(programs: dict[torch.device, RowProgram], rows: Tensor, weight: Tensor) -> Tensor:
    if not has_kernel(rows):
        return _arithmetic(rows, weight)
    if rows.device not in programs:
        programs[rows.device] = trace(lambda slots: _arithmetic(slots, weight), [rows])
    return programs[rows.device](rows)


def _int8_layers(rows: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    levels = transformer.quantise(weight)
    hidden = transformer.int8_linear_gelu(transformer.quantise(rows), levels, bias)
    return transformer.int8_linear(hidden, levels, bias, rows)
