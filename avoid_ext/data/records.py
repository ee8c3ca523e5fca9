"""What the reader takes and hands out."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeAlias, Union

import torch
from numpy.typing import NDArray
from torch.utils.data import Dataset

from .views import Size

if TYPE_CHECKING:
    from PIL.Image import Image

MIN_SIDE = 8
MAX_SIDE = 256  # for the VAE
MAX_DETAIL = 1024  # for a backbone
MAX_PIXELS = 175_000_000  # just under the 179 million at which Pillow itself refuses
MOST_ASPECT = 256  # a thinner strip is read wider than it is
FULL_RANGE = (0, 65535)

Array: TypeAlias = NDArray[Any]
Images: TypeAlias = Union[
    str, os.PathLike[str], "Image", Array, torch.Tensor, Dataset[Any], Iterable[Any]
]


def check_size(height: int, width: int, largest: int) -> None:
    if not all(isinstance(side, int) and MIN_SIDE <= side <= largest for side in (height, width)):
        raise ValueError(
            f"size must be whole numbers from {MIN_SIDE} to {largest}, got {height!r} x {width!r}"
        )


@dataclass(frozen=True)
class Preprocessing:
    """All that is needed to turn any image into a model's input.

    Attributes:
        window: the 16-bit grey values that become 0 and 255; None is the full range.
        areas: if given, each image keeps its aspect ratio, and is scaled to hold between these
            numbers of pixels. `height` and `width` are then those of a typical training image.
    """

    channels: int
    height: int
    width: int
    window: tuple[int, int] | None = None
    areas: tuple[int, int] | None = None

    def __post_init__(self) -> None:
        if self.channels not in (1, 3):
            raise ValueError(f"a model has 1 or 3 channels, got {self.channels!r}")
        check_size(self.height, self.width, MAX_PIXELS)
        if self.height * self.width > MAX_PIXELS:
            raise ValueError(f"{self.height} x {self.width} is more than {MAX_PIXELS:,} pixels")
        if self.areas and not 0 < self.areas[0] <= self.areas[1] <= MAX_PIXELS:
            raise ValueError(f"areas must be (least, most) up to {MAX_PIXELS}, got {self.areas}")
        if self.window is not None:
            window = tuple(self.window)  # JSON gives a list
            if len(window) != 2 or not FULL_RANGE[0] <= window[0] < window[1] <= FULL_RANGE[1]:
                raise ValueError(f"window must be (low, high) within {FULL_RANGE}, got {window}")
            object.__setattr__(self, "window", window)

    def size_for(self, size: Size) -> Size:
        """The size at which an image of that size is read."""
        return (self.height, self.width) if self.areas is None else within(size, self.areas)

    def batch_length(self, pixels: int) -> int:
        """How many images surely hold no more than that many pixels; at least one."""
        return max(1, pixels // (self.areas[1] if self.areas else self.height * self.width))


def within(size: Size, areas: tuple[int, int]) -> Size:
    """`size` scaled to an area in that range. The result, given again, stays as it is."""
    shortest = max(size) / MOST_ASPECT
    height, width = max(size[0], shortest), max(size[1], shortest)
    change = min(max(height * width, areas[0]), areas[1]) / (height * width)
    scale = 1 if abs(change - 1) < 0.02 else change**0.5
    return max(MIN_SIDE, round(height * scale)), max(MIN_SIDE, round(width * scale))


@dataclass(frozen=True)
class Batch:
    """Consecutive images. Never write to the pixels: they may share the caller's memory."""

    runs: Sequence[torch.Tensor]  # the readable images: uint8 [n, C, H, W] for each run of one size
    names: Sequence[str]  # every item, readable or not
    errors: Mapping[int, str]  # position in names -> why it could not be read
    sizes: Sequence[Size]  # each readable image's own height and width

    @property
    def pixels(self) -> torch.Tensor:
        """uint8 [n, C, H, W], contiguous and on the CPU."""
        if len(self.runs) > 1:
            raise ValueError("these images kept their aspect ratios; use `runs`, or read_images")
        return self.runs[0]

    @property
    def images(self) -> list[torch.Tensor]:
        """uint8 [C, H, W] for each readable image."""
        return [image for run in self.runs for image in run]

    @property
    def readable(self) -> Sequence[str]:
        """The names that go with `pixels`."""
        if not self.errors:
            return self.names
        return [name for place, name in enumerate(self.names) if place not in self.errors]
