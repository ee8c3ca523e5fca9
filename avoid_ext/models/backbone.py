"""A frozen pretrained network, as a source of features for an image and for each of its patches."""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from .linear import Linear
from .precision import cast_layers, in_bfloat16
from .pretrained import Pretrained

PATCH_DEPTH = 0.75  # of a transformer's layers; its last alone has forgotten some fine detail
PATCH_STRIDE = 16  # pixels, of the stage that gives a convolutional network's patches


class Features(NamedTuple):
    embedding: Tensor  # [B, E], float32
    patches: Tensor  # [B, rows, columns, P], in the network's precision


class Backbone(nn.Module):
    """uint8 [B, 1 or 3, H, W] of any size -> `Features`. The whole image is seen, with no crop."""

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
        try:
            blank = self(torch.zeros(1, 3, 8, 8, dtype=torch.uint8, device=device))
        except (AttributeError, IndexError, TypeError, ValueError) as error:
            raise ValueError(
                f"{self.origin.source} is neither a vision transformer nor a convolutional "
                f"network that gives its hidden states: {error}"
            ) from error
        self.embedding_size: int = blank.embedding.shape[1]

    def forward(self, images: Tensor) -> Features:
        if not len(images):
            return Features(*(part[:0] for part in self(images.new_zeros(1, *images.shape[1:]))))
        pixels = images.float()
        if images.shape[2:] != (self.side, self.side):
            shrinks = max(images.shape[2:]) > self.side
            pixels = functional.interpolate(pixels, self.side, mode="bicubic", antialias=shrinks)
        pixels = torch.addcmul(self.black, pixels.clamp(0, 255), self.step)
        with in_bfloat16(images.device, self.reduced):
            outputs = self.network(
                pixel_values=pixels.to(memory_format=torch.channels_last), output_hidden_states=True
            )
        last = outputs.last_hidden_state.float()
        read = self._from_maps if last.dim() == 4 else self._from_tokens
        embedding, patches = read(last, outputs.hidden_states)
        return Features(embedding, patches.bfloat16() if self.reduced else patches)

    def _from_tokens(self, last: Tensor, layers: tuple[Tensor, ...]) -> Features:
        """The patches are the last square number of tokens, after the class token and registers."""
        side = math.isqrt(last.shape[1])
        patches = last[:, -side * side :]
        summaries = [last[:, 0]] if last.shape[1] > side * side else []
        embedding = torch.cat([*summaries, patches.mean(1)], dim=1)
        patches = functional.normalize(patches, dim=2)
        earlier = layers[round(PATCH_DEPTH * (len(layers) - 1))]
        if earlier.shape == last.shape:
            earlier = getattr(self.network, "layernorm", nn.Identity())(earlier.float())
            patches += functional.normalize(earlier[:, -side * side :], dim=2)
        return Features(embedding, patches.unflatten(1, (side, side)))

    def _from_maps(self, last: Tensor, stages: tuple[Tensor, ...]) -> Features:
        fine = [stage for stage in stages if stage.shape[3] * PATCH_STRIDE >= self.side][-1]
        patches = functional.avg_pool2d(fine.float(), 3, 1, 1, count_include_pad=False)
        return Features(last.mean((2, 3)), patches.permute(0, 2, 3, 1))
