"""`image_statistics` in plain torch."""

import math

import torch
from torch import Tensor
from torch.nn import functional

RINGS = (1, 2, 4, 6, 8)  # the edges between them, in eighths of the highest frequency
BLOCK = 8
BLOCK_DIAGONALS = (3, 5, 7, 10)  # the edges between bands, as sums of two frequency numbers
ORIENTATIONS, CELLS = 8, 6


def image_statistics(images: Tensor, dtype: torch.dtype = torch.float64) -> Tensor:
    planes = pixels = images.to(dtype)
    if images.shape[1] == 3:
        red, green, blue = pixels.unbind(1)
        planes = torch.stack([green, red - green, blue - green], dim=1)
    brightness = planes.mean((2, 3))
    centred = planes - brightness[..., None, None]
    contrast = centred.square().mean((2, 3)).sqrt()
    parts = [_bands(centred), _residuals(planes[:, 0]), _outline(pixels)]
    return torch.cat([*parts, brightness / 64, contrast.log1p()], dim=1)


def _bands(planes: Tensor) -> Tensor:
    height, width = planes.shape[2:]
    row = torch.arange(height, device=planes.device)[:, None]
    column = torch.arange(width, device=planes.device)
    radius = 64 * ((row * width) ** 2 + (column * height) ** 2)
    ring = torch.stack([radius >= (edge * height * width) ** 2 for edge in RINGS]).sum(0)
    diagonal = row % BLOCK + column % BLOCK
    band = torch.stack([diagonal >= edge for edge in BLOCK_DIAGONALS]).sum(0)
    whole = (row < height - height % BLOCK) & (column < width - width % BLOCK) & (diagonal > 0)

    def means(rows: int, columns: int, members: Tensor) -> Tensor:
        down, across = _cosines(height, rows, planes), _cosines(width, columns, planes)
        sizes = ((down @ planes @ across.T).abs() + 0.3).log().flatten(2)
        weights = members.flatten(0, 1).to(planes.dtype)
        return sizes @ (weights / weights.sum(0).clamp(min=1))

    rings = functional.one_hot(ring, len(RINGS) + 1) * (radius > 0)[..., None]
    bands = functional.one_hot(band, len(BLOCK_DIAGONALS) + 1) * whole[..., None]
    return torch.cat([means(height, width, rings), means(BLOCK, BLOCK, bands)], dim=2).flatten(1)


def _cosines(side: int, block: int, like: Tensor) -> Tensor:
    """The orthonormal DCT-II of each block, as one [side, side] matrix."""
    index = torch.arange(side, dtype=like.dtype, device=like.device)
    frequency, point = index[:, None] % block, index % block
    steps = frequency * (point + 0.5) % (2 * block)  # exact, so that float32 is enough
    basis = torch.cos(math.pi / block * steps)
    together = index[:, None] // block == index // block
    return basis * ((1 + frequency.sign()) / block).sqrt() * together


def _residuals(plane: Tensor) -> Tensor:
    left, above, corner = plane[:, 1:, :-1], plane[:, :-1, 1:], plane[:, :-1, :-1]
    predicted = (left + above - corner).clamp(left.minimum(above), left.maximum(above))
    sizes = (plane[:, 1:, 1:] - predicted).abs().log1p().flatten(1)
    mean, exact = sizes.mean(1), 1 - sizes.sign().mean(1)
    spread = (sizes - mean[:, None]).square().mean(1).sqrt()
    parts = [(mean + 0.01).log(), (spread + 0.01).log(), (0.01 + 0.98 * exact).logit()]
    return torch.stack(parts, dim=1)


def _outline(pixels: Tensor) -> Tensor:
    grey = functional.pad(pixels.mean(1, keepdim=True), (1, 1, 1, 1), mode="replicate")
    across = grey[..., 1:-1, 2:] - grey[..., 1:-1, :-2]
    down = grey[..., 2:, 1:-1] - grey[..., :-2, 1:-1]
    length = (across.square() + down.square() + 1).sqrt()
    steps = torch.arange(ORIENTATIONS, dtype=pixels.dtype, device=pixels.device)
    angles = steps[:, None, None] * (math.pi / ORIENTATIONS)
    cosines = (angles.cos() * across + angles.sin() * down) / length
    votes = length.sqrt() * cosines.square().square().square()
    return functional.adaptive_avg_pool2d(votes, (CELLS, CELLS)).flatten(1)
