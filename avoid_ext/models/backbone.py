"""A frozen pretrained network, prepared for its device and precision."""

from typing import Any

import torch
from torch import Tensor, nn

from .linear import Linear
from .precision import cast_layers, in_bfloat16
from .pretrained import Pretrained


class Backbone(nn.Module):
    """Grey levels, float [B, 1 or 3, H, W] -> the output, and the hidden states before it.

    Those are tokens [B, T, E] for a transformer, and feature maps [B, E, h, w] otherwise.
    """

    black: Tensor
    step: Tensor

    def __init__(self, pretrained: Pretrained, device: torch.device, precision: str) -> None:
        super().__init__()
        self.origin, self.side = pretrained.origin, pretrained.side
        network: Any = pretrained.network
        self.network: nn.Module = network.to(memory_format=torch.channels_last)
        self.reduced = precision == "bfloat16"
        self.register_buffer("black", pretrained.black)
        self.register_buffer("step", (pretrained.white - pretrained.black) / 255)
        for layer in self.network.modules():
            if type(layer) is nn.Linear:
                layer.__class__ = Linear
        if self.reduced:
            cast_layers(self.network)
        # In bfloat16 on a CPU, plain products reach oneDNN and the fused attention does not.
        if getattr(network, "_supports_sdpa", False) and not (
            self.reduced and device.type == "cpu"
        ):
            network.set_attn_implementation("sdpa")
        self.to(device).eval().requires_grad_(False)

    def forward(self, levels: Tensor) -> tuple[Tensor, tuple[Tensor, ...]]:
        pixels = torch.addcmul(self.black, levels, self.step)
        with in_bfloat16(levels.device, self.reduced):
            outputs = self.network(
                pixel_values=pixels.to(memory_format=torch.channels_last), output_hidden_states=True
            )
        return outputs.last_hidden_state.float(), outputs.hidden_states
