"""What the reader takes and hands out."""

import math
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from operator import truediv
from typing import IO, TYPE_CHECKING, Any, TypeAlias, Union

import torch
from numpy.typing import NDArray
from torch.utils.data import Dataset

from .views import Size

if TYPE_CHECKING:
    from PIL.Image import Image

    from .options import Input

MIN_SIDE = 8
MAX_SIDE = 256  # for the VAE
MAX_DETAIL = 1024  # for a backbone
MAX_PIXELS = 175_000_000  # just under the 179 million at which Pillow itself refuses
MAX_JPEG_PIXELS = 256_000_000  # a phone's 200 megapixels, which decode at a reduced size
MAX_LONG_SIDE = 1 << 20  # resizing takes memory for each pixel along a side
REDUCED_MARGIN = 2.5
MOST_ASPECT = 256  # a thinner strip is read wider than it is
AREA_SLACK = 0.02  # an image whose area is off by less is not resized

Array: TypeAlias = NDArray[Any]
Images: TypeAlias = Union[
    str,
    os.PathLike[str],
    bytes,
    IO[bytes],
    "Image",
    "Input",
    Array,
    torch.Tensor,
    Dataset[Any],
    Iterable[Any],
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
        window: the values that become 0 and 255 in an image of more than 8 bits; None if no
            training image had more.
        areas: if given, each image keeps its aspect ratio, and is scaled to hold between these
            numbers of pixels. `height` and `width` are then those of a typical training image.
        depths: which of "8-bit" and "deep" the training images were. None, as in a model of release
            0.1, takes only grey images through the window.
        keeps_colour: for a grey model, images that have colour are read with it.
        reduces: a JPEG past `MAX_PIXELS` is decoded at a reduced size, and not refused. Smaller
            ones never are, since a file would then not score as its decoded array does.
    """

    channels: int
    height: int
    width: int
    window: tuple[float, float] | None = None
    areas: tuple[int, int] | None = None
    depths: tuple[str, ...] | None = None
    keeps_colour: bool = False
    reduces: bool = False

    def __post_init__(self) -> None:
        if self.channels not in (1, 3):
            raise ValueError(f"a model has 1 or 3 channels, got {self.channels!r}")
        check_size(self.height, self.width, MAX_PIXELS)
        if self.height * self.width > MAX_PIXELS:
            raise ValueError(f"the limit is {MAX_PIXELS:,} pixels, got {self.height}x{self.width}")
        if self.areas and not 0 < self.areas[0] <= self.areas[1] <= MAX_PIXELS:
            raise ValueError(f"areas must be (least, most) up to {MAX_PIXELS}, got {self.areas}")
        if self.window is not None:
            window = tuple(self.window)  # JSON gives a list
            if len(window) != 2 or not -math.inf < window[0] < window[1] < math.inf:
                raise ValueError(f"window must be (low, high), got {window}")
            object.__setattr__(self, "window", window)

    def size_for(self, size: Size) -> Size:
        """The size at which an image of that size is read."""
        return (self.height, self.width) if self.areas is None else within(size, self.areas)

    def reduction_for(self, size: Size) -> int:
        """By what a JPEG's decoder divides its sides, leaving more than is needed if it can."""
        if not self.reduces or size[0] * size[1] <= MAX_PIXELS:
            return 1
        spare = min(map(truediv, size, self.size_for(size))) / REDUCED_MARGIN
        return next((side for side in (8, 4) if side <= spare), 2)

    def batch_length(self, pixels: int) -> int:
        """How many images surely hold no more than that many pixels; at least one."""
        return max(1, pixels // (self.areas[1] if self.areas else self.height * self.width))


def within(size: Size, areas: tuple[int, int]) -> Size:
    """`size` scaled to an area in that range. The result, given again, stays as it is."""
    shortest = max(size) / MOST_ASPECT
    height, width = max(size[0], shortest), max(size[1], shortest)
    change = min(max(height * width, areas[0]), areas[1]) / (height * width)
    scale = 1 if abs(change - 1) < AREA_SLACK else change**0.5
    return max(MIN_SIDE, round(height * scale)), max(MIN_SIDE, round(width * scale))


@dataclass(frozen=True)
class Batch:
    """Consecutive images. Never write to the pixels: they may share the caller's memory."""

    runs: Sequence[torch.Tensor]  # the readable images: uint8 [n, C, H, W] for each run of one size
    names: Sequence[str]  # every item, readable or not
    errors: Mapping[int, str]  # position in names -> why it could not be read
    sizes: Sequence[Size]  # each readable image's own height and width
    origins: Sequence[Any] = ()  # each one's `Origin` or None; may be empty if none has any

    @property
    def pixels(self) -> torch.Tensor:
        """uint8 [n, C, H, W], contiguous and on the CPU."""
        if len(self.runs) > 1:
            raise ValueError("these images differ in shape or channels; use `runs`, or read_images")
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
