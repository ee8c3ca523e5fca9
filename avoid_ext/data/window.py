"""Chooses the range of values that a model for images of more than 8 bits will see."""

import math

import numpy as np

from .depth import Window
from .records import Array

SAMPLE_AN_IMAGE, MOST_SAMPLE = 4096, 1 << 21  # values
HEADROOM = 1 / 8  # of the training range, on each side
CORE, BULK = 0.04, 0.002  # the shares of the values beyond each at either end
REACH = 2  # in widths of the bulk
SHADES = 32  # distinct values, more than a sensor's faults have


class Levels:
    """An even sample of the values of some images."""

    def __init__(self) -> None:
        self._parts: list[Array] = []
        self._count, self._step = 0, 1
        self.kinds: set[str] = set()

    def add(self, values: Array) -> None:
        """[N, C, H, W]"""
        self.kinds.add(values.dtype.kind)
        wanted = math.ceil(min(values.size, len(values) * SAMPLE_AN_IMAGE) / self._step)
        some = values.ravel()
        if wanted < values.size:
            some = some[np.random.default_rng(self._count).integers(values.size, size=wanted)]
        self._parts.append(some[np.isfinite(some)].astype(np.float64))
        self._count += wanted
        if self._count > MOST_SAMPLE:
            half = np.random.default_rng(0).permutation(np.concatenate(self._parts))[::2]
            self._parts, self._count, self._step = [half], len(half), 2 * self._step

    def extremes(self) -> Window | None:
        """Without stuck pixels, dead columns and blank frames, which lie far from all the rest."""
        if not len(values := np.sort(np.concatenate([np.empty(0), *self._parts]))):
            return None
        core_low, bulk_low, bulk_high, core_high = np.quantile(
            values, [CORE, BULK, 1 - BULK, 1 - CORE], method="nearest"
        )
        least, few = 0 if "f" in self.kinds else 255, BULK * len(values)
        high = _until_a_gap(values[values >= core_high] - core_low, least, few) + core_low
        low = core_high - _until_a_gap(core_high - values[values <= core_low][::-1], least, few)
        reach = max(REACH * (min(bulk_high, high) - max(bulk_low, low)), least)
        return float(max(low, bulk_low - reach)), float(min(high, bulk_high + reach))

    def window(self) -> Window | None:
        """The extremes plus headroom. Of whole numbers it holds 256, so that none is skipped."""
        if (extremes := self.extremes()) is None:
            return None
        low, high = extremes
        if "f" in self.kinds:
            margin = (high - low) * HEADROOM or max(abs(high), 1.0)
            return low - margin, high + margin
        margin = max((high - low) * HEADROOM, (255 - (high - low)) / 2)
        low, high = round(low) - math.ceil(margin), round(high) + math.ceil(margin)
        if self.kinds == {"u"} and extremes[1] <= 65535:
            low, high = min(max(low, 0), 65535 - 255), max(min(high, 65535), 255)
        return low, high


def _until_a_gap(widths: Array, least: float, few: float) -> float:
    """The last of the ascending `widths` before the next one would be more than twice as wide.

    A small object on a plain background lies beyond such a gap too, but has shading of its own.
    """
    steps, before = np.diff(widths), np.maximum(widths[:-1], least)
    for gap in np.flatnonzero((steps > before) & (before > 0)):
        far = widths[gap + 1 :]
        spread = np.subtract(*np.quantile(far, [0.75, 0.25]))
        if len(far) <= few or len(np.unique(far)) < SHADES or spread <= before[gap]:
            return float(widths[gap])
    return float(widths[-1])
