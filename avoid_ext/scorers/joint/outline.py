"""Where an image has edges and which way they run: a histogram of gradients. No VAE is used."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

ORIENTATIONS = 8
CELLS = 6  # a side


class Outline(nn.Module):
    """uint8 [B, C, H, W] -> [B, 288]: the strength of each orientation in each cell."""

    directions: Tensor
    cells: Tensor

    def __init__(self, height: int, width: int) -> None:
        super().__init__()
        angles = torch.arange(ORIENTATIONS, dtype=torch.float32) * (math.pi / ORIENTATIONS)
        directions = torch.stack([angles.cos(), angles.sin()], dim=1)
        self.register_buffer("directions", directions, persistent=False)
        self.register_buffer("cells", torch.kron(_pool(height), _pool(width)), persistent=False)

    def forward(self, images: Tensor) -> Tensor:
        grey = functional.pad(images.float().mean(1, keepdim=True), (1, 1, 1, 1), mode="replicate")
        across = grey[..., 1:-1, 2:] - grey[..., 1:-1, :-2]
        down = grey[..., 2:, 1:-1] - grey[..., :-2, 1:-1]
        length = (across.square() + down.square() + 1).sqrt_()
        # A pixel votes sqrt(length) cos^8(angle), which is smooth: rounding cannot change its bin.
        gradients = torch.cat([across, down], dim=1) * (length.log_() * (0.5 / 8 - 1)).exp_()
        votes = (self.directions @ gradients.flatten(2)).square_().square_().square_()
        return (votes @ self.cells).flatten(1)


def _pool(side: int) -> Tensor:
    """[side, CELLS]: averages a line of pixels into cells."""
    return functional.adaptive_avg_pool1d(torch.eye(side, dtype=torch.float32), CELLS)
