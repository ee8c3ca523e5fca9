"""Running a network's convolutions and linear layers in bfloat16. All else stays in float32."""

from copy import copy
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from .protocol import is_fused, private_copy

CAST_LAYERS = (nn.Linear, nn.Conv2d, nn.ConvTranspose2d)


def in_bfloat16(device: torch.device, enabled: bool = True) -> torch.autocast:
    """Without autocast's cache of weights, which a CUDA graph could not hold on to."""
    return torch.autocast(device.type, torch.bfloat16, enabled, cache_enabled=False)


def cast_layers(network: nn.Module) -> nn.Module:
    """Casts once, in place, the weights that autocast would cast at every call."""
    for layer in network.modules():
        if isinstance(layer, CAST_LAYERS):
            layer.bfloat16()
    return network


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
    with in_bfloat16(tensors[0].device):
        return getattr(vae, name)(*tensors)


def for_training(vae: nn.Module, precision: str) -> nn.Module:
    """It shares the weights of `vae`."""
    if precision != "bfloat16":
        return vae
    if not is_fused(vae):
        return InBFloat16(vae)
    reduced = copy(vae)
    reduced.reduced = True
    return reduced


def for_scoring(vae: nn.Module, precision: str) -> nn.Module:
    """Another's VAE in bfloat16 is a copy, with its weights cast once."""
    if precision == "bfloat16" and not is_fused(vae):
        vae = cast_layers(private_copy(vae))
    return for_training(vae, precision)
