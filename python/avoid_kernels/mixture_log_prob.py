"""The log-likelihood of images under a discretized mixture of logistics."""

from typing import Any

import torch
from torch import Tensor

from . import reference
from .dispatch import has_kernel


def mixture_log_prob(params: Tensor, images: Tensor, *, per_pixel: bool = False) -> Tensor:
    """log sum_k softmax(logits)_k prod_colours [sigmoid(a) - sigmoid(b)], in nats.

    `a` and `b` are the pixel's upper and lower bin edges on [-1, 1], less the mean, over the scale.
    The bins of 0 and 255 reach to infinity. Log-scales are floored at -7, and green and blue means
    move with the earlier colours through tanh of the couplings.

    Args:
        params: [B, 10K, H, W] for RGB or [B, 3K, H, W] for grey; float32, bfloat16 or float16.
            PixelCNN++'s order: K logits, then for each colour K means, K log-scales and, for RGB,
            K couplings. Differentiable once.
        images: [B, 3 or 1, H, W] uint8.
        per_pixel: keep each pixel's term rather than summing over the image.

    Returns:
        float32 [B], or [B, H, W] if `per_pixel`.
    """
    if not has_kernel(params):
        return reference.mixture_log_prob(params, images, per_pixel=per_pixel)
    result: Tensor = torch.ops.avoid_ext.mixture_log_prob.default(params, images, per_pixel)
    return result


def _fake(params: Tensor, images: Tensor, per_pixel: bool = False) -> Tensor:
    batch, _, height, width = params.shape
    return params.new_empty((batch, height, width) if per_pixel else (batch,), dtype=torch.float32)


def _fake_backward(upstream: Tensor, params: Tensor, images: Tensor) -> Tensor:
    layout = torch.channels_last if params.stride(1) == 1 else torch.contiguous_format
    return torch.empty_like(params, memory_format=layout)


def _save_inputs(ctx: Any, inputs: tuple[Tensor, Tensor, bool], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:2])


def _backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, None, None]:
    kernel = torch.ops.avoid_ext.mixture_log_prob_backward.default
    return kernel(upstream, *ctx.saved_tensors), None, None


def _refuse_second_derivative(ctx: Any, upstream: Tensor) -> None:
    raise NotImplementedError(
        "mixture_log_prob has no second derivative; avoid_kernels.reference.mixture_log_prob has"
    )


torch.library.register_fake("avoid_ext::mixture_log_prob", _fake)
torch.library.register_fake("avoid_ext::mixture_log_prob_backward", _fake_backward)
torch.library.register_autograd(
    "avoid_ext::mixture_log_prob", _backward, setup_context=_save_inputs
)
torch.library.register_autograd("avoid_ext::mixture_log_prob_backward", _refuse_second_derivative)
