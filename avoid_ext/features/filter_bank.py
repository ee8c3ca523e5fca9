"""Patch features that need no pretrained network."""

from typing import Self

import torch
from torch import Tensor
from torch.nn import functional

from .base import Features
from .tiling import PatchExtractor

STRIDE = 16


class FilterBankFeatures(PatchExtractor, type_name="filter_bank_features"):
    """Statistics of the 3 x 3 cosine filters, on each level of an image pyramid.

    A patch has, for each filter, its strongest response within the patch on the fine levels, its
    energy in and around the patch, and its signed response on the coarse levels. It also has its
    darkest and its lightest pixel, and its mean colour.

    Attributes:
        peak_levels, energy_levels, context_levels, signed_levels, extreme_levels: the levels of the
            pyramid that give each of those statistics. Level 0 is the image.
        noise: in grey levels; responses below it hardly count.
        signed_scale, level_scale: in grey levels; they set the weight of the statistics that are
            not logarithms.
    """

    provides = ("patches",)
    filters: Tensor  # [8, 1, 3, 3]
    peak_levels: tuple[int, ...] = (0, 1, 2)
    energy_levels: tuple[int, ...] = (0, 1, 2)
    context_levels: tuple[int, ...] = (1, 3)
    signed_levels: tuple[int, ...] = (4,)
    extreme_levels: tuple[int, ...] = (1,)
    noise: float = 1.0
    signed_scale: float = 16.0
    level_scale: float = 40.0

    @classmethod
    def of(cls, exposure: float | None) -> Self:
        """Enlarging an image would give the filters nothing new to see."""
        waves = functional.normalize(torch.tensor([[1.0, 1, 1], [1, 0, -1], [1, -2, 1]]))
        filters = torch.einsum("ay,bx->abyx", waves, waves).reshape(9, 1, 3, 3)[1:]
        return cls(size=None, stride=STRIDE, zoom=1.0, exposure=exposure, filters=filters)

    def features_of(self, levels: Tensor) -> Features:
        parts = [functional.avg_pool2d(levels, self.stride) / self.level_scale]
        grey = levels.mean(1, keepdim=True)
        for level in range(self.stride.bit_length()):
            grey = functional.avg_pool2d(grey, 2) if level else grey
            parts += self._statistics(grey, level)
        return {"patches": torch.cat(parts, dim=1).permute(0, 2, 3, 1)}

    def _statistics(self, grey: Tensor, level: int) -> list[Tensor]:
        cell, parts = self.stride >> level, []
        padded = functional.pad(grey, (1, 1, 1, 1), "replicate")
        responses = functional.conv2d(padded.to(memory_format=torch.channels_last), self.filters)
        if level in self.signed_levels:
            parts.append(torch.asinh(functional.avg_pool2d(responses, cell) / self.signed_scale))
        squares = responses.square_()
        energy = functional.avg_pool2d(squares, cell)
        if level in self.peak_levels:
            parts.append((functional.max_pool2d(squares, cell).sqrt() + 2 * self.noise).log())
        if level in self.energy_levels:
            parts.append(0.5 * (energy + self.noise**2).log())
        if level in self.context_levels:
            around = functional.avg_pool2d(energy, 3, 1, 1, count_include_pad=False)
            parts.append(0.5 * (around + self.noise**2).log())
        if level in self.extreme_levels:
            parts += [functional.max_pool2d(x, cell) / self.level_scale for x in (grey, -grey)]
        return parts
