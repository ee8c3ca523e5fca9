"""The reference implementations: each op in plain torch, which defines what its kernels compute.

Each takes its op's arguments. It computes in float64 when given float64, and those of the integer
ops do so unless told otherwise.
"""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from .layers import decoder_layers, encoder_features, encoder_layers, linear, window_means
from .statistics import image_statistics
from .transformer import attention, dequantise, quantise, requantise_gelu, rotate

__all__ = [
    "attention",
    "decoder_layers",
    "decoder_log_prob",
    "dequantise",
    "encoder_features",
    "encoder_layers",
    "gaussian_kl",
    "image_statistics",
    "linear",
    "lstm_prior_kl",
    "mixture_log_prob",
    "nearest_rows",
    "quantise",
    "rank_errors",
    "rank_search",
    "requantise_gelu",
    "rotate",
    "singular_values",
    "window_means",
]
SEARCH_ROWS = 1 << 14  # bounds the matrix of distances


def mixture_log_prob(params: Tensor, images: Tensor, *, per_pixel: bool = False) -> Tensor:
    """Uses sigmoid(a) - sigmoid(b) = sigmoid(a) sigmoid(-b) (1 - exp(b - a)): no cancellation."""
    params = params.to(torch.promote_types(params.dtype, torch.float32))
    colours = images.shape[1]
    per_colour = 3 if colours == 3 else 2
    components = params.shape[1] // (1 + colours * per_colour)
    logits = params[:, :components]
    by_colour = params[:, components:].unflatten(1, (colours, per_colour, components))
    levels = images.unsqueeze(2)  # [B, C, 1, H, W] against [B, C, K, H, W]
    pixels = levels.to(params.dtype) / 127.5 - 1

    means = by_colour[:, :, 0]
    if colours == 3:
        couplings = by_colour[:, :, 2].tanh()
        green = means[:, 1] + couplings[:, 0] * pixels[:, 0]
        blue = means[:, 2] + couplings[:, 1] * pixels[:, 0] + couplings[:, 2] * pixels[:, 1]
        means = torch.stack([means[:, 0], green, blue], dim=1)

    # Not `clamp`, whose gradient exactly at the floor differs between torch versions.
    inverse_scale = torch.exp(-torch.where(by_colour[:, :, 1] < -7, -7, by_colour[:, :, 1]))
    below_upper = functional.logsigmoid(inverse_scale * (pixels - means + 1 / 255))
    above_lower = functional.logsigmoid(-inverse_scale * (pixels - means - 1 / 255))
    inner = below_upper + above_lower + torch.log(-torch.expm1(inverse_scale * (-2 / 255)))
    log_mass = torch.where(levels == 0, below_upper, torch.where(levels == 255, above_lower, inner))
    log_prob = torch.logsumexp(logits.log_softmax(1) + log_mass.sum(1), dim=1)
    return log_prob if per_pixel else log_prob.sum((1, 2))


def decoder_log_prob(
    features: Tensor,
    images: Tensor,
    weights: Sequence[Tensor],
    *,
    per_pixel: bool = False,
    reduced: bool = False,
) -> Tensor:
    params = decoder_layers(features, weights, images.shape[2:], reduced=reduced)
    return mixture_log_prob(params, images, per_pixel=per_pixel)


def nearest_rows(points: Tensor, bank: Tensor, halves: Tensor) -> Tensor:
    parts = [points] if torch.compiler.is_compiling() else points.split(SEARCH_ROWS)
    return torch.cat([functional.linear(part, bank, halves).argmax(1) for part in parts])


def singular_values(images: Tensor, dtype: torch.dtype = torch.float64) -> Tensor:
    """Other devices than CUDA may have no SVD, so theirs runs on the CPU."""
    matrices = images if images.is_cuda or images.is_meta else images.cpu()
    values: Tensor = torch.linalg.svdvals(matrices.to(dtype))
    return values.to(images.device)


def rank_errors(values: Tensor, pixels: int) -> Tensor:
    """The RMS error [B, n] at ranks 1 to n, from values [B, C, n]; `pixels` is H W."""
    tails = values.square().mean(1).flip(1).cumsum(1).flip(1)
    return functional.pad(tails[:, 1:], (0, 1)).div(pixels).sqrt()


def rank_search(images: Tensor, tolerance: float, dtype: torch.dtype = torch.float64) -> Tensor:
    errors = rank_errors(singular_values(images, dtype), images.shape[2] * images.shape[3])
    return 1 + (errors > tolerance).sum(1)


def gaussian_kl(mean: Tensor, logvar: Tensor, prior_mean: Tensor, prior_logvar: Tensor) -> Tensor:
    """KL(N(mean, exp(logvar)) || N(prior_mean, exp(prior_logvar))), summed over the last axis."""
    log_ratio = logvar - prior_logvar
    distance = (mean - prior_mean).square() * torch.exp(-prior_logvar)
    return 0.5 * (torch.expm1(log_ratio) - log_ratio + distance).sum(-1)


def lstm_prior_kl(z: Tensor, mean: Tensor, logvar: Tensor, weights: Sequence[Tensor]) -> Tensor:
    """Spells out the steps of `nn.LSTM`, so that it differentiates and traces on any device."""
    input_weight, recurrent_weight, input_bias, recurrent_bias, *head = weights
    previous = functional.pad(z, (1, 0))
    hidden = cell = z.new_zeros(z.shape[0], recurrent_weight.shape[1])
    states = [hidden]
    for step in range(z.shape[1]):
        gates = functional.linear(previous[:, step, None], input_weight, input_bias)
        gates = gates + functional.linear(hidden, recurrent_weight, recurrent_bias)
        entry, forget, candidate, output = gates.chunk(4, dim=1)
        cell = forget.sigmoid() * cell + entry.sigmoid() * candidate.tanh()
        hidden = output.sigmoid() * cell.tanh()
        states.append(hidden)
    features = torch.stack(states, dim=1)[:, 1:].flatten(0, 1)  # or torch 2.10 cannot trace the vjp
    features = functional.linear(features, head[0], head[1]).relu()
    features = functional.linear(features, head[2], head[3]).relu()
    outputs = functional.linear(features, head[4], head[5]).view(*z.shape, 2)
    return gaussian_kl(mean, logvar, *outputs.unbind(-1))
