"""How complex an image is, scale by scale: the role that the rank plays in DEC. No VAE is used."""

import math

import torch
from torch import Tensor, nn

RINGS = (1e-6, 0.125, 0.25, 0.5, 0.75, 1.0)  # lower edges, in units of the highest frequency
BLOCK = 8  # JPEG's
BLOCK_DIAGONALS = (1, 3, 5, 7, 10)  # lower edges of the sum of a block's two frequency numbers
ROUNDING = 0.3  # the size of a coefficient that comes from rounding to grey levels alone
FINE_DETAIL = 3  # the feature that says whether an image is smooth or rough: green's fourth ring


def colour_planes(images: Tensor) -> Tensor:
    """Grey as it is, or G, R - G and B - G; float32."""
    planes = images.float()
    if images.shape[1] == 1:
        return planes
    red, green, blue = planes.unbind(1)
    return torch.stack([green, red - green, blue - green], dim=1)


class Texture(nn.Module):
    """Planes [B, C, H, W] -> [B, 11 C + 3].

    For each plane, the mean log magnitude of the cosine transform in six rings of frequency, and in
    five bands of the 8 x 8 block transform, where compression shows. For the first plane, three
    statistics of what a median-edge predictor leaves, which see flat and clipped areas.
    """

    rows: Tensor
    columns: Tensor
    bands: Tensor

    def __init__(self, height: int, width: int) -> None:
        super().__init__()
        for name, side in [("rows", height), ("columns", width)]:
            transforms = torch.stack([_cosines(side, side), _cosines(side, BLOCK)])
            self.register_buffer(name, transforms, persistent=False)
        self.register_buffer("bands", _bands(height, width), persistent=False)

    def forward(self, planes: Tensor) -> Tensor:
        # No band holds the mean, and without it the transforms round less.
        centred = planes - planes.mean((2, 3), keepdim=True)
        spectra = self.rows @ (centred.unsqueeze(2) @ self.columns.mT)
        bands = spectra.abs_().add_(ROUNDING).log_().flatten(2) @ self.bands
        return torch.cat([bands.flatten(1), _residual_statistics(planes[:, 0])], dim=1)


def _cosines(side: int, block: int) -> Tensor:
    """The orthonormal DCT-II of each whole block, as one [side, side] matrix."""
    index = torch.arange(block, dtype=torch.float64)
    basis = torch.cos(math.pi / block * index[:, None] * (index + 0.5)) * math.sqrt(2 / block)
    basis[0] /= math.sqrt(2)
    leftover = basis.new_zeros(side % block, side % block)
    transform: Tensor = torch.block_diag(*[basis] * (side // block), leftover)
    return transform.float()


def _bands(height: int, width: int) -> Tensor:
    """[2 H W, 11]: averages the whole transform over rings and the block transform over bands."""
    row, column = torch.arange(height)[:, None], torch.arange(width)
    ring = torch.bucketize(
        torch.hypot(row.float() / height, column.float() / width),
        torch.tensor(RINGS, dtype=torch.float32),
        right=True,
    )
    band = torch.bucketize(row % BLOCK + column % BLOCK, torch.tensor(BLOCK_DIAGONALS), right=True)
    whole = (row < height - height % BLOCK) & (column < width - width % BLOCK)
    members = torch.block_diag(
        (ring.view(-1, 1) == torch.arange(len(RINGS)) + 1).float(),
        ((band * whole).view(-1, 1) == torch.arange(len(BLOCK_DIAGONALS)) + 1).float(),
    )
    averages: Tensor = members / members.sum(0).clamp(min=1)  # a tiny image has no lowest ring
    return averages


def _residual_statistics(plane: Tensor) -> Tensor:
    left, above, corner = plane[:, 1:, :-1], plane[:, :-1, 1:], plane[:, :-1, :-1]
    predicted = (left + above - corner).clamp(left.minimum(above), left.maximum(above))
    residual = (plane[:, 1:, 1:] - predicted).abs_().flatten(1)
    exact = 1 - residual.sign().mean(1)
    size = (residual + 1).log_()
    mean = size.mean(1)
    spread = (size - mean[:, None]).square_().mean(1).sqrt()
    return torch.stack(
        [(mean + 0.01).log(), (spread + 0.01).log(), (0.01 + 0.98 * exact).logit()], 1
    )
