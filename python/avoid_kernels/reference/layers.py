"""The VAE's layers in plain torch."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional


def linear(
    rows: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    relu: bool = False,
    reduced: bool = False,
) -> Tensor:
    sums = _apply(functional.linear, rows, weight, bias, reduced).to(weight.dtype)
    return sums.relu_() if relu else sums


def encoder_features(images: Tensor, weights: Sequence[Tensor], *, reduced: bool = False) -> Tensor:
    return encoder_layers(images.to(weights[0].dtype) / 255, weights, reduced=reduced)


def encoder_layers(pixels: Tensor, weights: Sequence[Tensor], *, reduced: bool = False) -> Tensor:
    """For floats in [0, 1]."""
    features = (2 * pixels - 1).to(memory_format=torch.channels_last)
    features = functional.conv2d(features, weights[0], weights[1], padding=weights[0].shape[2] // 2)
    for weight, bias in zip(weights[2::2], weights[3::2], strict=True):
        padding = [(weight.shape[2] - 1 + side % 2) // 2 for side in features.shape[2:]]
        features = _apply(functional.conv2d, features.relu_(), weight, bias, reduced, 2, padding)
    return features.relu_().movedim(1, 3).to(weights[0].dtype)


def decoder_layers(
    features: Tensor,
    weights: Sequence[Tensor],
    size: Sequence[int],
    *,
    reduced: bool = False,
    head: bool = True,
) -> Tensor:
    """[B, h, w, C] -> [B, channels, *size]. Without `head`, the last layer is like the others."""
    layers = list(zip(weights[::2], weights[1::2], strict=True))
    left = sum([weight.shape[2] % 2 == 0 for weight, _ in layers])  # doublings
    maps = features.movedim(3, 1)
    for weight, bias in layers[:-1] if head else layers:
        padding = (weight.shape[2] - 1) // 2
        if weight.shape[2] % 2:
            maps = _apply(functional.conv2d, maps, weight, bias, reduced, 1, padding).relu_()
            continue
        left -= 1
        rows, columns = (-(-side // 2**left) for side in size)
        maps = _apply(functional.conv_transpose2d, maps, weight, bias, reduced, 2, padding)
        maps = maps.relu_()[:, :, :rows, :columns]
    maps = maps.to(features.dtype)
    return functional.conv2d(maps, *layers[-1]) if head else maps


def window_means(maps: Tensor, window: int) -> tuple[Tensor, Tensor]:
    means = functional.avg_pool2d(maps[:, None], window, 1)[:, 0]
    return means, torch.stack([means.amax((1, 2)), maps.mean((1, 2))], dim=1)


def _apply(
    layer: Callable[..., Tensor],
    inputs: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    reduced: bool,
    *options: Any,
) -> Tensor:
    if reduced:
        inputs, weight = inputs.bfloat16(), weight.bfloat16()
        bias = None if bias is None else bias.bfloat16()
    return layer(inputs, weight, bias, *options)
