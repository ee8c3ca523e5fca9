"""Checks each kernel on a device against its reference in float64, on a tiny input."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from . import reference
from .image_statistics import image_statistics
from .lstm_prior_kl import lstm_prior_kl
from .mixture_log_prob import mixture_log_prob
from .singular_values import rank_search, singular_values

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


def check_kernels(device: torch.device) -> dict[str, bool]:
    """Whether each kernel agrees with its reference implementation."""
    generator = torch.Generator().manual_seed(0)
    images = torch.randint(256, (3, 3, 9, 13), generator=generator, dtype=torch.uint8)
    params = torch.randn(3, 9, 13, 20, generator=generator).permute(0, 3, 1, 2)
    latents = [*torch.randn(3, 3, 11, generator=generator)]
    weights = [0.2 * torch.randn(shape, generator=generator) for shape in PRIOR_SHAPES]
    cases = {
        "mixture_log_prob": (mixture_log_prob, reference.mixture_log_prob, [params, images]),
        "mixture_log_prob, backward": (
            _gradient_of(mixture_log_prob),
            _gradient_of(reference.mixture_log_prob),
            [params, images],
        ),
        "singular_values": (singular_values, reference.singular_values, [images]),
        "rank_search": (rank_search, reference.rank_search, [images, 20.0]),
        "lstm_prior_kl": (lstm_prior_kl, reference.lstm_prior_kl, [*latents, weights]),
        "image_statistics": (image_statistics, reference.image_statistics, [images]),
    }
    return {name: _agrees(*case, device) for name, case in cases.items()}


def _agrees(kernel: Any, definition: Any, arguments: Any, device: torch.device) -> bool:
    found = kernel(*_convert(arguments, lambda tensor: tensor.to(device))).cpu()
    wanted = definition(*_convert(arguments, lambda x: x.double() if x.is_floating_point() else x))
    return bool((found - wanted).abs().max() <= TOLERANCE * wanted.abs().max())


def _convert(value: Any, change: Callable[[Tensor], Tensor]) -> Any:
    if isinstance(value, list):
        return [_convert(item, change) for item in value]
    return change(value) if isinstance(value, Tensor) else value


def _gradient_of(
    function: Callable[[Tensor, Tensor], Tensor],
) -> Callable[[Tensor, Tensor], Tensor]:
    def gradient(params: Tensor, images: Tensor) -> Tensor:
        with torch.inference_mode(False), torch.enable_grad():
            leaf = params.clone().requires_grad_()
            return torch.autograd.grad(function(leaf, images.clone()).sum(), leaf)[0]

    return gradient
