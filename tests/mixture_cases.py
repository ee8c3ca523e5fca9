"""Inputs for the likelihood, shared by the tests of its CPU and CUDA kernels."""

import torch

DTYPES = [torch.float32, torch.bfloat16, torch.float16]
LAYOUTS = [torch.contiguous_format, torch.channels_last]


def make(batch=2, colours=3, components=4, height=9, width=11):
    images = torch.randint(-30, 286, (batch, colours, height, width)).clamp(0, 255).byte()
    params = torch.randn(batch, components * (10 if colours == 3 else 3), height, width)
    fields(params, images)[:, :, 1].mul_(2).sub_(3)
    return params, images


def fields(params, images):
    """A view [B, colour, (mean, log-scale, coupling), K, H, W]."""
    colours = images.shape[1]
    components = params.shape[1] // (10 if colours == 3 else 3)
    return params[:, components:].unflatten(1, (colours, -1, components))
