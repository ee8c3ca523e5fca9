"""Reading a training set, and choosing the model's preprocessing from it."""

import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, replace

import numpy as np
import torch
from numpy.typing import NDArray

from .depth import is_deep, is_grey
from .items import slabs
from .loading import converted
from .names import join_names
from .parts import Block, Encoded, Failure, Origin, Part, names_of, unreadable
from .pixels import as_tensor, colour_range, shrink, with_channels
from .randomness import kept_random_state
from .records import MAX_SIDE, Array, Images, Preprocessing, check_size
from .sources import open_source
from .spool import spooled
from .subset import Subset
from .survey import Survey, survey
from .tensor_list import TensorList
from .views import Size

# Of the images that are kept larger than thumbnails. A larger set is sampled at random.
MOST_PIXELS, FEWEST_SAMPLED = 1 << 30, 16


@dataclass(frozen=True)
class TrainingImages:
    """A training set, or a sample of it.

    Attributes:
        sizes, origins: each image's own; the origins may be left out if none has any.
        total: how many images there were.
        sampled: the positions among those of the images that were read; None for all.
    """

    images: Subset
    names: Sequence[str]
    sizes: Sequence[Size]
    origins: Sequence[Origin | None]
    preprocessing: Preprocessing
    total: int
    sampled: NDArray[np.intp] | None = None

    @property
    def pixels(self) -> Array:
        """The thumbnails, uint8 [N, C, H, W]. Never write to them: they may be the caller's."""
        return self.images.pixels

    @property
    def size(self) -> Size:
        return self.pixels.shape[2:]


@dataclass
class _Seen:
    sizes: list[Size] = field(default_factory=list)
    origins: list[Origin | None] = field(default_factory=list)

    def noting(self, blocks: Iterable[Block]) -> Iterator[Block]:
        for block in blocks:
            self.sizes += [block.size] * len(block.names)
            self.origins += [block.origin] * len(block.names)
            yield block


@dataclass(frozen=True)
class TrainingSource:
    """A training set that has been surveyed. Reading raises ValueError for unreadable images."""

    parts: Callable[[], Iterator[Part]]
    whole: Block | None
    survey: Survey
    failures: list[Failure] | None = None  # if given, it gets the unreadable images
    may_sample: bool = True

    def read(
        self, size: Size, larger: Preprocessing | None = None, channels: int | None = None
    ) -> TrainingImages:
        """Thumbnails of `size`, made from views that are read as `larger` says, if it is given.

        They are grey if no image has colour, unless `channels` says.
        """
        preprocessing = replace(
            larger or self.survey.reading(size), height=size[0], width=size[1], areas=None
        )
        if larger and larger != preprocessing:
            return self._read_views(size, larger, channels)
        whole, total = self.whole, self.survey.shapes.total()
        seen = _Seen([size] * total)
        if whole is None or not _needs_no_conversion(whole, preprocessing):
            blocks = (seen := _Seen()).noting(_blocks(self.parts(), preprocessing, self.failures))
            whole = _collect(blocks, preprocessing, total)
        pixels = _grey_if_colourless(whole)
        pixels = with_channels(pixels, channels or pixels.shape[1])
        preprocessing = replace(preprocessing, channels=pixels.shape[1])
        return TrainingImages(
            Subset.of(pixels), whole.names, seen.sizes, seen.origins, preprocessing, total
        )

    def _read_views(
        self, size: Size, preprocessing: Preprocessing, channels: int | None
    ) -> TrainingImages:
        parts, total, sampled = self.parts(), self.survey.shapes.total(), None
        room = max(FEWEST_SAMPLED, MOST_PIXELS // (preprocessing.height * preprocessing.width))
        if total > room and self.may_sample:
            sampled = np.sort(np.random.default_rng(0).choice(total, room, replace=False))
            parts = _only(parts, set(sampled.tolist()))
        views, names, seen, colourful = TensorList(), [], _Seen(), False
        for block in seen.noting(_blocks(parts, preprocessing, self.failures)):
            grey = is_grey(block.values).all()
            colourful = colourful or (not grey and colour_range(block.values) > 1)
            views.extend(as_tensor(block.values[:, :1] if grey else block.values))
            names.append(block.names)
        channels = channels or (3 if colourful else 1)
        images = Subset.of_views(views, channels, size, torch.device("cpu"))
        preprocessing = replace(preprocessing, channels=channels)
        return TrainingImages(
            images, join_names(names), seen.sizes, seen.origins, preprocessing, total, sampled
        )


@contextmanager
def open_training(images: Images, early: Preprocessing | None = None) -> Iterator[TrainingSource]:
    """A stream that can be read only once waits on disk, shrunk as `early` says."""
    source = open_source(images)
    with ExitStack() as stack:
        if source.runs_user_code:
            stack.enter_context(kept_random_state())
        parts: Callable[[], Iterator[Part]] = source.parts
        if source.once:
            parts = stack.enter_context(spooled(_shrink_early(part, early) for part in parts()))
        whole = source.whole()
        found = survey(parts() if whole is None else slabs(whole))

        def again() -> Iterator[Part]:
            return (found.decoded.get(x, x) if isinstance(x, Encoded) else x for x in parts())

        yield TrainingSource(again, whole, found)


def read_training(images: Images, size: int | Size | None = None) -> TrainingImages:
    """All images as thumbnails of `size`, a side or (height, width); None takes it from them."""
    requested = requested_size(size)
    with open_training(images, requested and Preprocessing(1, *requested)) as source:
        return source.read(requested or source.survey.default_size())


def requested_size(size: int | Size | None) -> Size | None:
    if size is None:
        return None
    try:
        sides = size if isinstance(size, tuple | list) else (size, size)
        height, width = map(operator.index, sides)
    except (TypeError, ValueError):
        raise ValueError(f"size must be a whole number or (height, width), got {size!r}") from None
    check_size(height, width, MAX_SIDE)
    return height, width


def _shrink_early(part: Part, early: Preprocessing | None) -> Part:
    """Save disk space where the result does not depend on images yet to come."""
    if early and isinstance(part, Block) and not is_deep(part):
        with suppress(ValueError):  # raised again, with the image's name, by `_blocks`
            return part._replace(values=shrink(part, early), resized_from=part.size)
    return part


def _only(parts: Iterable[Part], wanted: set[int]) -> Iterator[Part]:
    """The images at these positions, and every failure."""
    position = 0
    for part in parts:
        if isinstance(part, Block):
            rows = [row for row in range(len(part.names)) if position + row in wanted]
            yield from (part.rows(slice(row, row + 1)) for row in rows)
        elif isinstance(part, Failure) or position in wanted:
            yield part
        position += len(names_of(part))


def _blocks(
    parts: Iterable[Part], preprocessing: Preprocessing, kept: list[Failure] | None
) -> Iterator[Block]:
    """The images with their own channels. Unreadable ones are `kept`, or named at the end."""
    failures, empty = [] if kept is None else kept, True
    for result in converted(parts, shrink, preprocessing):
        if isinstance(result, Failure):
            failures.append(result)
        elif len(result.values):
            empty = False
            yield result
    if failures and (kept is None or empty):
        raise unreadable(failures)
    if empty:
        raise ValueError("there are no images")


def _needs_no_conversion(block: Block, preprocessing: Preprocessing) -> bool:
    size = (preprocessing.height, preprocessing.width)
    return (
        block.values.size > 0 and block.values.dtype == np.uint8 and block.values.shape[2:] == size
    )


def _collect(blocks: Iterable[Block], preprocessing: Preprocessing, count: int) -> Block:
    """Fill one array, which has one channel until the first image in colour."""
    pixels = np.empty((count, 1, preprocessing.height, preprocessing.width), np.uint8)
    names: list[Sequence[str]] = []
    filled = 0
    for block in blocks:
        if filled + len(block.values) > count:
            raise ValueError("images were added while the training set was being read")
        if pixels.shape[1] == 1 and not is_grey(block.values).all():
            grey, pixels = pixels, np.empty((count, 3, *pixels.shape[2:]), np.uint8)
            pixels[:filled] = grey[:filled]
            del grey
        pixels[filled : filled + len(block.values)] = block.values[:, : pixels.shape[1]]
        filled += len(block.values)
        names.append(block.names)
    return Block(join_names(names), pixels[:filled])


def _grey_if_colourless(block: Block) -> Array:
    """One channel if no pixel's colours differ by more than a level, as in lossy grey WebP."""
    if block.values.shape[1] == 1:
        return block.values
    widest = 0
    for slab in slabs(block):
        if (widest := max(widest, colour_range(slab.values))) > 1:
            return block.values
    if widest == 0:
        return block.values[:, :1]
    return np.concatenate([with_channels(slab.values, 1) for slab in slabs(block)])
