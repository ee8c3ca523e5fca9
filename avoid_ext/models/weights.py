"""Weights for a module that was built on the meta device: from a seed, or from a file."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn


def assign(module: nn.Module, weights: Mapping[str, Tensor]) -> None:
    """Compares the shapes first, so that nothing is allocated that `weights` does not hold."""
    floats = {name: weight.float() for name, weight in weights.items()}
    module.load_state_dict(floats, assign=True)
    module.to(memory_format=torch.channels_last)


@torch.no_grad()
def initialise(module: nn.Module, seed: int) -> None:
    """Uniform within 1 / sqrt(fan-in). Torch's global generator is left alone."""
    generator = torch.Generator().manual_seed(seed)
    for layer in module.modules():
        for name, blank in list(layer.named_parameters(recurse=False)):
            bound = _fan_in(layer) ** -0.5
            values = torch.empty(blank.shape, dtype=torch.float32, device="cpu")
            setattr(layer, name, nn.Parameter(values.uniform_(-bound, bound, generator=generator)))


def _fan_in(layer: nn.Module) -> float:
    if isinstance(layer, nn.ParameterDict):  # an LSTM's
        return int(layer["weight_hh_l0"].shape[1])
    if isinstance(layer, nn.ConvTranspose2d):
        return layer.in_channels * (layer.kernel_size[0] / layer.stride[0]) ** 2
    weight = layer.get_parameter("weight")
    return weight.numel() / len(weight)
