"""A frozen pretrained network, prepared for its device and precision."""

import inspect
from typing import Any

import torch
from torch import Tensor, nn

from avoid_kernels import has_cpu_kernel

from ..runtime.devices import has_int8
from ..runtime.options import AUTO, DEFAULT_BACKBONE
from ..runtime.threads import torch_threads
from .int8_transformer import Int8Transformer, suits_int8
from .linear import Linear
from .pickling import register_class, without_hooks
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
        self.origin, self.side, self.files = pretrained.origin, pretrained.side, pretrained.files
        self.takes_bgr = pretrained.takes_bgr
        network: Any = pretrained.network
        self.network: nn.Module = network.to(memory_format=torch.channels_last)
        self.patch_size: int | None = None  # of a plain vision transformer
        resizes = "interpolate_pos_encoding" in inspect.signature(network.forward).parameters
        self.options = {"interpolate_pos_encoding": True} if resizes else {}
        if hasattr(network.config, "hidden_size") and not hasattr(network.config, "depths"):
            self.patch_size = getattr(network.config, "patch_size", None)
        self.precision = precision = _settled(precision, pretrained, device)
        self.reduced = precision == "bfloat16"
        self.int8 = Int8Transformer(network) if precision == "int8" else None
        self._has_int8 = has_int8(torch.device("cpu"))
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

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_modules": self._modules | {"network": without_hooks(self.network)}}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _has_int8=has_int8(torch.device("cpu")))
        register_class(self.network)

    def takes_any_size(self) -> bool:
        """Whether it is a plain vision transformer that does, or a convolutional network."""
        side = self.patch_size or 32
        try:
            _, hidden = self(self.black.new_zeros(1, 3, 2 * side, 3 * side))
        except (RuntimeError, ValueError):
            return False
        if self.patch_size:
            return bool(hidden[1].shape == hidden[-1].shape and hidden[-1].dim() == 3)
        return all(state.dim() == 4 for state in hidden)

    def keep_only(self, *layers: int) -> None:
        """Drops a transformer's layers after these, which would only take time."""
        if self.int8 is not None:
            self.int8.kept = layers
        count = getattr(self.network.config, "num_hidden_layers", None)
        for part in list(self.modules()) if self.patch_size else ():
            if isinstance(part, nn.ModuleList) and len(part) == count:
                del part[max(layers) :]

    def forward(self, levels: Tensor) -> tuple[Tensor, tuple[Tensor, ...]]:
        pixels = torch.addcmul(self.black, levels, self.step)
        if self.int8 is not None and self._has_int8 and has_cpu_kernel(pixels):
            hidden = self.int8(pixels)
            return self.network.get_submodule("layernorm")(hidden[-1]), hidden
        with in_bfloat16(levels.device, self.reduced), torch_threads(levels.device):
            outputs = self.network(
                pixel_values=pixels.to(memory_format=torch.channels_last),
                output_hidden_states=True,
                **self.options,
            )
        return outputs.last_hidden_state.float(), outputs.hidden_states


def _settled(precision: str, pretrained: Pretrained, device: torch.device) -> str:
    """By default int8, but only for the network on which its cost in accuracy was measured."""
    if precision == AUTO:
        measured = pretrained.origin.source == DEFAULT_BACKBONE
        return "int8" if measured and has_int8(device) else "float32"
    if precision == "int8" and not suits_int8(pretrained.network):
        raise ValueError(
            f"precision='int8' is for DINOv2 small, base and large, and {pretrained.origin.source} "
            "is none of them; use float32 or bfloat16"
        )
    return precision
