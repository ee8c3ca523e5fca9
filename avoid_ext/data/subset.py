"""Some of the training images, by index, so that no split copies them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ..runtime.devices import to_device
from .views import view

PIXELS_PER_PASS = 1 << 20
GPU_SHARE = 0.25  # of its free memory


@dataclass(frozen=True)
class Subset:
    """`pixels[indices]`, delivered to `device`. `pixels` is uint8 [N, C, H, W], perhaps on disk.

    `detailed` holds the same images at the larger size that a backbone sees, if there is one.
    """

    pixels: NDArray[Any]
    indices: NDArray[np.intp]
    device: torch.device
    detailed: NDArray[Any] | None = None

    @classmethod
    def of(cls, pixels: NDArray[Any] | Tensor, device: torch.device | str = "cpu") -> "Subset":
        """All of the images."""
        return cls(np.asarray(pixels), np.arange(len(pixels)), torch.device(device))

    def shrunk(self, size: tuple[int, int]) -> "Subset":
        """The same images as thumbnails for the VAE. `in_detail` gives them back as they were."""
        if self.pixels.shape[2:] == size or not len(self.pixels):
            return self
        small = Subset.of(self.pixels, self.device).map(lambda batch: view(batch, size).cpu())
        return replace(self, pixels=small.numpy(), detailed=self.pixels)

    def in_detail(self) -> "Subset":
        return self if self.detailed is None else Subset(self.detailed, self.indices, self.device)

    def __len__(self) -> int:
        return len(self.indices)

    def select(self, positions: NDArray[Any] | slice) -> "Subset":
        return replace(self, indices=self.indices[positions])

    def load(self) -> Tensor:
        return to_device(
            torch.from_numpy(np.ascontiguousarray(self.pixels[self.indices])), self.device
        )

    def loader(self) -> Callable[[Tensor], Tensor]:
        """Positions, on the CPU -> those images. A GPU with room to spare keeps them all."""
        size = len(self) * self.pixels[0].size
        if self.device.type != "cuda" or size > GPU_SHARE * torch.cuda.mem_get_info(self.device)[0]:
            return lambda positions: self.select(positions.numpy()).load()
        images = self.map(lambda batch: batch)
        return lambda positions: images[to_device(positions, self.device)]

    def batches(self) -> Iterator[Tensor]:
        step = PIXELS_PER_PASS // (self.pixels.shape[2] * self.pixels.shape[3])
        for first in range(0, len(self), step):
            yield self.select(slice(first, first + step)).load()

    @torch.no_grad()
    def map(self, function: Callable[[Tensor], Tensor]) -> Tensor:
        """`function(self.load())`, holding only a part of the images at a time."""
        return torch.cat([function(batch) for batch in self.batches()])
