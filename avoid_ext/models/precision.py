"""Running a network's convolutions and linear layers in bfloat16. All else stays in float32."""

from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from .protocol import private_copy
from .vae import VAE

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


class _TwoPartHead(nn.Module):
    """The VAE's last layer, with each weight as the sum of two bfloat16 numbers.

    Rounded once, those weights shift every pixel's mean the same way, which moves a score three
    times as far as all other rounding does.
    """

    def __init__(self, head: nn.Conv2d) -> None:
        super().__init__()
        rounded = head.weight.detach().bfloat16().float()
        head.weight = nn.Parameter(torch.cat([rounded, head.weight.detach() - rounded], dim=1))
        self.layer = head

    def forward(self, features: Tensor) -> Tensor:
        params: Tensor = self.layer(torch.cat([features, features], dim=1))
        return params


def for_training(vae: nn.Module, precision: str) -> nn.Module:
    return vae if precision == "float32" else InBFloat16(vae)


def for_scoring(vae: nn.Module, precision: str) -> nn.Module:
    """In bfloat16, a copy."""
    if precision == "float32":
        return vae
    copy: Any = private_copy(vae)
    if type(vae) is VAE:
        copy.head = _TwoPartHead(copy.head)
    return InBFloat16(cast_layers(copy))
