"""Running a VAE's convolutions and linear layers in bfloat16. All else stays in float32."""

from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from .protocol import private_copy

CAST_LAYERS = (nn.Linear, nn.Conv2d, nn.ConvTranspose2d)


class InBFloat16(nn.Module):
    """`vae` under autocast, sharing its weights. It has those of the protocol's methods that `vae`
    has."""

    def __init__(self, vae: nn.Module) -> None:
        super().__init__()
        self.vae = vae
        for name in ("encode", "decode", "log_likelihood"):
            if hasattr(vae, name):
                setattr(self, name, partial(_under_autocast, vae, name))


def _under_autocast(vae: nn.Module, name: str, *tensors: Tensor) -> Any:
    with torch.autocast(tensors[0].device.type, torch.bfloat16, cache_enabled=False):
        return getattr(vae, name)(*tensors)


def for_training(vae: nn.Module, precision: str) -> nn.Module:
    return vae if precision == "float32" else InBFloat16(vae)


def for_scoring(vae: nn.Module, precision: str) -> nn.Module:
    """In bfloat16, a copy whose weights are cast once rather than at every call."""
    if precision == "float32":
        return vae
    copy = private_copy(vae)
    for layer in copy.modules():
        if isinstance(layer, CAST_LAYERS):
            layer.bfloat16()
    return InBFloat16(copy)
