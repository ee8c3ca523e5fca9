"""A first look at a training set: how many images, of what shape, over what range of values."""

from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np

from .depth import DEEP, EIGHT_BIT, is_deep
from .loading import load, map_parts
from .parts import Block, Encoded, Failure, Part
from .records import MAX_DETAIL, MAX_PIXELS, MIN_SIDE, Array, Preprocessing, within
from .views import Size
from .window import Levels

DEFAULT_LONG_SIDE = 64
MOST_DECODED = 1 << 29  # bytes


@dataclass
class Survey:
    """`decoded` keeps files that had to be decoded for their values, so that none is twice."""

    shapes: Counter[tuple[int, int]] = field(default_factory=Counter)  # of the readable images
    levels: Levels = field(default_factory=Levels)  # of those with more than 8 bits
    depths: set[str] = field(default_factory=set)
    decoded: dict[Encoded, Block] = field(default_factory=dict)

    def reading(self, size: Size, areas: tuple[int, int] | None = None) -> Preprocessing:
        """For one channel, until the images show that they have more."""
        depths = tuple(sorted(self.depths))
        return Preprocessing(1, *size, self.levels.window(), areas, depths, reduces=True)

    def default_size(self) -> tuple[int, int]:
        """The median height and width, scaled down to the default long side if larger."""
        median = self._median()
        height, width = median * min(1, DEFAULT_LONG_SIDE / median.max())
        return max(MIN_SIDE, round(height)), max(MIN_SIDE, round(width))

    def detailed_size(self, size: tuple[int, int], detail: int) -> tuple[int, int]:
        """At least `size`, and as much of the median shape as `detail` pixels a side can show."""
        height, width = np.maximum(size, np.minimum(self._median(), min(detail, MAX_DETAIL)))
        return round(height), round(width)

    def is_of_thumbnails(self) -> bool:
        """Whether the median long side is at most that of the default size."""
        sides = np.repeat([max(shape) for shape in self.shapes], list(self.shapes.values()))
        return not self.shapes or bool(np.median(sides) <= DEFAULT_LONG_SIDE)

    def keeping_aspect(self, most: int) -> Preprocessing:
        """Images like these keep their scale, up to `most` pixels. Others are brought to it."""
        areas = [min(height * width, most) for height, width in self.shapes]
        span = (1, most) if most == MAX_PIXELS else (min(areas), max(areas))
        height, width = self._median().round().astype(int).tolist()
        return self.reading(within((height, width), span), span)

    def _median(self) -> Array:
        shapes = self.shapes or {(MIN_SIDE, MIN_SIDE): 1}
        median: Array = np.median(np.repeat(list(shapes), list(shapes.values()), axis=0), axis=0)
        return median


def survey(parts: Iterable[Part]) -> Survey:
    """Unreadable images are left for the reading proper, which names them all together."""
    found, room = Survey(), MOST_DECODED
    for part, seen in map_parts(lambda part: (part, _size_or_pixels(part)), parts):
        if isinstance(seen, Failure):
            continue
        block = seen if isinstance(seen, Block) else None
        found.shapes[seen.size if isinstance(seen, Block) else seen] += (
            len(block.names) if block else 1
        )
        found.depths.add(DEEP if block and is_deep(block) else EIGHT_BIT)
        if block and is_deep(block):
            found.levels.add(block.values)
        if block and isinstance(part, Encoded) and (room := room - block.values.nbytes) > 0:
            found.decoded[part] = block
    return found


def _size_or_pixels(part: Part) -> Size | Block | Failure:
    if isinstance(part, Encoded):
        from .readers.stills import size_if_8_bit

        with suppress(Exception):  # `load` turns the same error into a failure
            if size := size_if_8_bit(part):
                return size
    return load(part)
