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

    `window` holds the 16-bit grey values that become 0 and 255; None is the full range.
    """

    channels: int
    height: int
    width: int
    window: tuple[int, int] | None = None

    def __post_init__(self) -> None:
        if self.channels not in (1, 3):
            raise ValueError(f"a model has 1 or 3 channels, got {self.channels!r}")
        check_size(self.height, self.width, MAX_DETAIL)
        if self.window is not None:
            window = tuple(self.window)  # JSON gives a list
            if len(window) != 2 or not FULL_RANGE[0] <= window[0] < window[1] <= FULL_RANGE[1]:
                raise ValueError(f"window must be (low, high) within {FULL_RANGE}, got {window}")
            object.__setattr__(self, "window", window)


@dataclass(frozen=True)
class TrainingImages:
    """A training set. Never write to `pixels`: it may be a view of the caller's array or file."""

    pixels: Array  # uint8 [N, C, H, W], with any strides
    names: Sequence[str]
    preprocessing: Preprocessing
    size: tuple[int, int]  # for the VAE; that of `pixels`, unless more detail was asked for


@dataclass(frozen=True)
class Batch:
    """Consecutive images. Never write to `pixels`: it may share the caller's memory."""

    pixels: torch.Tensor  # uint8 [n, C, H, W], contiguous, on the CPU; the readable images only
    names: Sequence[str]  # every item, readable or not
    errors: Mapping[int, str]  # position in names -> why it could not be read
    sizes: Sequence[Size]  # each readable image's own height and width

    @property
    def readable(self) -> Sequence[str]:
        """The names that go with `pixels`."""
        if not self.errors:
            return self.names
        return [name for place, name in enumerate(self.names) if place not in self.errors]
