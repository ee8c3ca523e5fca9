"""Inputs and checks for the likelihood, shared by the tests of its CPU and CUDA kernels."""

import torch
from torch.testing import assert_close

from avoid_kernels import reference

DTYPES = [torch.float32, torch.bfloat16, torch.float16]
LAYOUTS = [torch.contiguous_format, torch.channels_last]
CUTS = [
    lambda x: x[1::2],
    lambda x: x[:, :, 1:4],
    lambda x: x[..., 2:-3],
    lambda x: x[..., ::2],
    lambda x: x[..., 5:6],
    lambda x: x.transpose(2, 3),
    lambda x: x[:1].expand(3, -1, -1, -1),
]


def make(batch=2, colours=3, components=4, height=9, width=11):
    images = torch.randint(-30, 286, (batch, colours, height, width)).clamp(0, 255).byte()
    params = torch.randn(batch, components * (10 if colours == 3 else 3), height, width)
    fields(params, images)[:, :, 1].mul_(2).sub_(3)
    return params, images


def extremes(colours, distance, side):
    """Black and white images, lopsided logits, any scale, and means `distance` times as far out."""
    params, images = make(4, colours, 3, side, side)
    images[0], images[1] = 0, 255
    params[:, :3] *= 30
    fields(params, images)[:, :, 0] *= distance
    fields(params, images)[:, :, 1].uniform_(-30, 30)
    return params, images


def fields(params, images):
    """A view [B, colour, (mean, log-scale, coupling), K, H, W]."""
    colours = images.shape[1]
    components = params.shape[1] // (10 if colours == 3 else 3)
    return params[:, components:].unflatten(1, (colours, -1, components))


def assert_log_prob(value, params, images):
    per_pixel = value.dim() == 3
    want = reference.mixture_log_prob(params.cpu().double(), images.cpu(), per_pixel=per_pixel)
    pixels = 1 if per_pixel else images.shape[2:].numel()
    assert value.dtype == torch.float32
    assert_close(value.cpu().double(), want, rtol=1e-5, atol=1e-4 * pixels)


def assert_gradient(gradient, upstream, params, images):
    exact = params.cpu().double().requires_grad_()
    value = reference.mixture_log_prob(exact, images.cpu(), per_pixel=upstream.dim() == 3)
    (want,) = torch.autograd.grad(value, exact, upstream.double())
    # A responsibility is a ratio of probabilities, so it has their logarithms' absolute error.
    scale = want.abs().amax(1, keepdim=True).clamp(min=1)
    tolerance = 1e-3 + torch.finfo(params.dtype).eps
    assert gradient.dtype == params.dtype
    assert_close(gradient.cpu() / scale, want / scale, rtol=0, atol=tolerance)
