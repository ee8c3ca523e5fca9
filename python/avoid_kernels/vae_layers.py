"""The VAE's convolutions as whole stacks, the decoder's fused with the likelihood.

`weights` are each layer's weight and bias in turn, float32 and as torch's layers hold them.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from . import reference
from .dispatch import has_cpu_kernel, has_kernel
from .gradients import split_like, with_gradients
from .mixture_log_prob import mixture_log_prob

_ops = torch.ops.avoid_ext


def encoder_features(images: Tensor, weights: Sequence[Tensor], *, reduced: bool = False) -> Tensor:
    """Convolutions of the pixels on [-1, 1], each with a ReLU.

    The first has an odd kernel and a stride of 1. Each later one halves the grid, rounding up.

    Args:
        images: uint8 [B, 1 or 3, H, W].
        reduced: the layers after the first multiply in bfloat16.

    Returns:
        float32 [B, h, w, channels].
    """
    if not has_cpu_kernel(images):
        return reference.encoder_features(images, weights, reduced=reduced)
    result: Tensor = _ops.encoder_features.default(images, list(weights), reduced)
    return result


def decoder_log_prob(
    features: Tensor,
    images: Tensor,
    weights: Sequence[Tensor],
    *,
    per_pixel: bool = False,
    reduced: bool = False,
) -> Tensor:
    """`mixture_log_prob` of the images, under the params that the layers make of `features`.

    A layer with an even kernel is a transposed convolution that doubles the grid, cropped to fit
    the images. The others have a stride of 1. The last is 1 x 1, and alone has no ReLU. Where a
    gradient is needed, the layers run in torch; `decoder_loss` is the fast way to train.

    Args:
        features: float32 [B, h, w, channels].
        images: uint8 [B, 1 or 3, H, W].
        reduced: the layers before the last multiply in bfloat16.
    """
    size, weights = images.shape[2:], list(weights)
    if not has_kernel(features) or _needs_gradient(features, weights):
        params = reference.decoder_layers(features, weights, size, reduced=reduced)
        return mixture_log_prob(params, images, per_pixel=per_pixel)
    if not has_cpu_kernel(
        features
    ):  # CUDA's kernel takes the last 1 x 1 layers, and cuDNN the rest
        end = max((at + 2 for at, x in enumerate(weights) if x.shape[2:].numel() > 1), default=0)
        end = max(end, len(weights) - 4)
        early = reference.decoder_layers(features, weights[:end], size, reduced=reduced, head=False)
        features, weights = early.movedim(1, 3), weights[end:]
    result: Tensor = _ops.decoder_log_prob.default(features, images, weights, per_pixel, reduced)
    return result


def decoder_loss(
    features: Tensor, images: Tensor, weights: Sequence[Tensor], *, reduced: bool = False
) -> Tensor:
    """-decoder_log_prob(...).mean(). The CPU finds the gradients in the same pass, in float32."""
    if not has_cpu_kernel(features) or not _needs_gradient(features, weights):
        return -decoder_log_prob(features, images, weights, reduced=reduced).mean()
    with torch.no_grad():
        log_prob, by_features, by_weights = _ops.decoder_log_prob_gradients.default(
            features, images, list(weights), -1 / max(1, len(images))
        )
    gradients = [by_features, *split_like(by_weights, weights)]
    return with_gradients(-log_prob.mean(), [features, *weights], gradients)


def _needs_gradient(features: Tensor, weights: Sequence[Tensor]) -> bool:
    return torch.is_grad_enabled() and any(x.requires_grad for x in (features, *weights))


def _fake_features(images: Tensor, weights: list[Tensor], reduced: bool) -> Tensor:
    batch, _, height, width = images.shape
    for _ in weights[2::2]:
        height, width = (height + 1) // 2, (width + 1) // 2
    return weights[-1].new_empty(batch, height, width, weights[-1].shape[0])


def _fake_backward(upstream: Tensor, images: Tensor, weights: list[Tensor]) -> Tensor:
    return upstream.new_empty(sum(weight.numel() for weight in weights))


def _fake_log_prob(
    features: Tensor, images: Tensor, weights: list[Tensor], per_pixel: bool, reduced: bool
) -> Tensor:
    return features.new_empty(images.shape[0], *(images.shape[2:] if per_pixel else ()))


def _fake_gradients(
    features: Tensor, images: Tensor, weights: list[Tensor], scale: float
) -> tuple[Tensor, Tensor, Tensor]:
    by_features = features.new_empty(features.shape)
    return (
        features.new_empty(images.shape[0]),
        by_features,
        _fake_backward(features, images, weights),
    )


def _save(ctx: Any, inputs: tuple[Tensor, list[Tensor], bool], output: Tensor) -> None:
    ctx.save_for_backward(inputs[0], *inputs[1])


def _backward(ctx: Any, upstream: Tensor) -> tuple[None, list[Tensor], None]:
    images, *weights = ctx.saved_tensors
    flat = _ops.encoder_features_backward.default(upstream, images, weights)
    return None, split_like(flat, weights), None


torch.library.register_fake("avoid_ext::encoder_features", _fake_features)
torch.library.register_fake("avoid_ext::encoder_features_backward", _fake_backward)
torch.library.register_fake("avoid_ext::decoder_log_prob", _fake_log_prob)
torch.library.register_fake("avoid_ext::decoder_log_prob_gradients", _fake_gradients)
torch.library.register_autograd("avoid_ext::encoder_features", _backward, setup_context=_save)
