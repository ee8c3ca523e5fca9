"""A first look at a training set: how many images, of what shape, over what 16-bit range."""

import math
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np

from .parts import Failure, Part, load, map_parts
from .pixels import is_16_bit, is_grey
from .records import FULL_RANGE, MAX_DETAIL, MAX_PIXELS, MIN_SIDE, Array, Preprocessing, within

DEFAULT_LONG_SIDE = 64
HEADROOM = 1 / 8  # of the training range, on each side


@dataclass
class Survey:
    shapes: Counter[tuple[int, int]] = field(default_factory=Counter)  # of the readable images
    extremes: tuple[int, ...] = ()  # lowest and highest 16-bit grey value, if there is any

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
        return Preprocessing(1, *within((height, width), span), self.window(), span)

    def _median(self) -> Array:
        shapes = self.shapes or {(MIN_SIDE, MIN_SIDE): 1}
        median: Array = np.median(np.repeat(list(shapes), list(shapes.values()), axis=0), axis=0)
        return median

    def window(self) -> tuple[int, int] | None:
        """The range seen plus headroom, and at least 256 values, so that no level is skipped."""
        if not self.extremes:
            return None
        low, high = self.extremes
        margin = math.ceil(max((high - low) * HEADROOM, (255 - (high - low)) / 2))
        low, high = max(low - margin, FULL_RANGE[0]), min(high + margin, FULL_RANGE[1])
        return min(low, FULL_RANGE[1] - 255), max(high, FULL_RANGE[0] + 255)


def survey(parts: Iterable[Part]) -> Survey:
    """Unreadable images are left for the reading proper, which names them all together."""
    total = Survey()
    for one in map_parts(_survey_part, parts):
        total.shapes.update(one.shapes)
        if extremes := total.extremes + one.extremes:
            total.extremes = (min(extremes), max(extremes))
    return total


def _survey_part(part: Part) -> Survey:
    if isinstance(part, str):
        from .decoding import peek_file

        with suppress(Exception):  # `load` turns the same error into a failure
            if shape := peek_file(part):
                return Survey(Counter([shape]))
    block = load(part)
    if isinstance(block, Failure):
        return Survey()
    result = Survey(Counter({block.size: len(block.values)}))
    if is_16_bit(block.values) and (grey := block.values[is_grey(block.values)]).size:
        result.extremes = (int(grey.min()), int(grey.max()))
    return result
