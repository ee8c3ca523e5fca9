"""Patch features of an image of any size and aspect ratio, a tile at a time."""

import math
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor
from torch.nn import functional

from ..data.views import has_size
from ..runtime.chunks import chunk_length, joined
from .base import Extractor, Features
from .resampling import resized_along

CHUNK_PIXELS = {"cpu": 448**2, "cuda": 16 * 448**2}
WHOLE = slice(None)


class PatchExtractor(Extractor):
    """Gives patches [B, rows, columns, P]. Subclasses see one tile at a time, in `features_of`.

    Attributes:
        stride: a patch's side, in pixels. The image is resized to a whole number of patches.
        zoom: by which the image is enlarged, so that small images get patches enough.
        exposure: the level to which every image's brightness is scaled; None leaves it.
        most_gain: the most by which that may multiply a dark image.
        most_patches: in one pass. A larger image is cut into tiles, of `tile` patches a side.
        overlap: a tile also sees so many patches of each neighbour, so that no seam shows.
    """

    stride: int
    zoom: float
    exposure: float | None
    most_gain: float = 8.0
    most_patches: int = 1600
    tile: int = 32
    overlap: int = 4

    def features_of(self, levels: Tensor) -> Features:
        """Float [B, C, rows * stride, columns * stride] -> patches, and perhaps vectors [B, F]."""
        raise NotImplementedError

    def chunk_length(self, images: Tensor) -> int:
        area = self.zoom**2 * images.shape[2:].numel()
        return chunk_length(images, math.ceil(area), CHUNK_PIXELS)

    def forward(self, images: Tensor) -> Features:
        """A vector is the mean of the tiles' vectors."""
        if images.shape[0] == 0:
            one = self(images.new_zeros(1, *images.shape[1:]))
            return {name: values[:0] for name, values in one.items()}
        rows, columns = self._grid(images.shape[2:])
        tile_rows, tile_columns = map(int, self.tiling(images.shape[2:]))
        gain, strips, tiles = self._gain(images), [], []
        for down, kept_rows in self._spans(rows, tile_rows):
            strip = self._resized(images, 2, rows, down)
            patches = []
            for across, kept_columns in self._spans(columns, tile_columns):
                tiles.append(self.features_of(self._resized(strip, 3, columns, across) * gain))
                patches.append(tiles[-1].pop("patches")[:, kept_rows, kept_columns])
            strips.append(joined(patches, 2))
        vectors = {name: torch.stack([tile[name] for tile in tiles]).mean(0) for name in tiles[0]}
        return {**vectors, "patches": joined(strips, 1)}

    def tiling(self, size: Sequence[int]) -> list[int]:
        """How many tiles an image of that size has, down and across. A trace fixes them."""
        rows, columns = self._grid(size)
        is_cut = min(1, max(0, rows * columns - self.most_patches))
        return [1 + is_cut * ((count - 1) // self.tile) for count in (rows, columns)]

    def _grid(self, size: Sequence[int]) -> list[int]:
        return [max(1, round(self.zoom * side / self.stride)) for side in size]

    def _spans(self, count: int, pieces: int) -> Iterator[tuple[slice, slice]]:
        """The patches that each tile sees along one axis, and which of them it is to give."""
        if pieces == 1:
            yield WHOLE, WHOLE
            return
        for piece in range(pieces):
            first, end = piece * count // pieces, (piece + 1) * count // pieces
            seen = slice(max(0, first - self.overlap), min(count, end + self.overlap))
            yield seen, slice(first - seen.start, end - seen.start)

    def _resized(self, images: Tensor, axis: int, count: int, seen: slice) -> Tensor:
        """The part of one axis that holds those of its `count` patches, `stride` pixels to each."""
        if seen is not WHOLE:
            first, end = (round(x * images.shape[axis] / count) for x in (seen.start, seen.stop))
            images, count = images.narrow(axis, first, end - first), seen.stop - seen.start
        part, size = images.float(), list(images.shape[2:])
        size[axis - 2] = count * self.stride
        return part if has_size(part, size) else resized_along(part, axis, count * self.stride)

    def _gain(self, images: Tensor) -> Tensor | float:
        """Each pixel counts by its own level, so that a black background counts for nothing."""
        if self.exposure is None:
            return 1.0
        levels = images[..., ::4, ::4].float()
        total, squares = (x.sum((1, 2, 3), keepdim=True) for x in (levels, levels.square()))
        return (self.exposure * total / (squares + 1)).clamp(max=self.most_gain)


def pooled(patches: Tensor, side: int) -> Tensor:
    """[B, rows, columns, P] -> [B, side, side, P], the mean of the patches in each cell."""
    return functional.adaptive_avg_pool2d(patches.float().movedim(3, 1), side).movedim(1, 3)
