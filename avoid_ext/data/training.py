"""Reading a training set, and choosing the model's preprocessing from it."""

import math
import operator
import os
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial, reduce

import numpy as np

from .items import slabs
from .names import join_names
from .parts import Block, Failure, Part, converted, unreadable
from .pixels import is_16_bit, is_grey, shrink, with_channels
from .randomness import kept_random_state
from .records import MAX_SIDE, Array, Images, Preprocessing, TrainingImages, check_size
from .sources import open_source
from .spool import spooled
from .survey import survey


def read_training(
    images: Images, size: int | tuple[int, int] | None = None, detail: int = 0
) -> TrainingImages:
    """Read all images at `size`, a side or (height, width); None takes it from the images.

    Images larger than that are kept at up to `detail` pixels a side, for a backbone.
    Raises ValueError naming the unreadable images, if there are any.
    """
    requested = None if size is None else _requested(size)
    source = open_source(images)
    with ExitStack() as stack:
        if source.runs_user_code:
            stack.enter_context(kept_random_state())
        parts: Callable[[], Iterator[Part]] = source.parts
        if source.once:
            early = None if detail else requested
            parts = stack.enter_context(spooled(_shrink_early(part, early) for part in parts()))
        whole = source.whole()
        found = survey(parts() if whole is None else slabs(whole))
        size = (requested.height, requested.width) if requested else found.default_size()
        preprocessing = Preprocessing(1, *found.detailed_size(size, detail), found.window())
        if whole is None or not _needs_no_conversion(whole, preprocessing):
            detailed = (preprocessing.height, preprocessing.width) != size
            blank = _on_disk if detailed else partial(np.empty, dtype=np.uint8)
            whole = _collect(parts(), preprocessing, found.shapes.total(), blank)
    pixels = _grey_if_colourless(whole)
    preprocessing = replace(preprocessing, channels=pixels.shape[1])
    return TrainingImages(pixels, whole.names, preprocessing, size)


def _requested(size: int | tuple[int, int]) -> Preprocessing:
    try:
        sides = size if isinstance(size, tuple | list) else (size, size)
        height, width = map(operator.index, sides)
    except (TypeError, ValueError):
        raise ValueError(f"size must be a whole number or (height, width), got {size!r}") from None
    check_size(height, width, MAX_SIDE)
    return Preprocessing(1, height, width)


def _shrink_early(part: Part, requested: Preprocessing | None) -> Part:
    """Save disk space where the result does not depend on images yet to come."""
    if requested and isinstance(part, Block) and not is_16_bit(part.values):
        with suppress(ValueError):  # raised again, with the image's name, by `_collect`
            return Block(part.names, shrink(part.values, requested))
    return part


def _needs_no_conversion(block: Block, preprocessing: Preprocessing) -> bool:
    size = (preprocessing.height, preprocessing.width)
    return (
        block.values.size > 0 and block.values.dtype == np.uint8 and block.values.shape[2:] == size
    )


def _on_disk(shape: tuple[int, ...]) -> Array:
    """A backbone's images are many times larger than the VAE's, and most are never looked at."""
    with tempfile.TemporaryFile() as file:
        try:
            os.posix_fallocate(file.fileno(), 0, math.prod(shape))  # or a full disk would crash
        except OSError as error:
            room = f"{math.prod(shape) / 1e9:.1f} GB of images for the backbone"
            raise OSError(f"cannot keep {room} in TMPDIR: {error.strerror}") from error
        return np.asarray(np.memmap(file, np.uint8, "r+", shape=shape))


def _collect(
    parts: Iterable[Part],
    preprocessing: Preprocessing,
    count: int,
    blank: Callable[[tuple[int, ...]], Array],
) -> Block:
    """Fill one array, which has one channel until the first image in colour."""
    pixels = blank((count, 1, preprocessing.height, preprocessing.width))
    names: list[Sequence[str]] = []
    failures: list[Failure] = []
    filled = 0
    for result in converted(parts, partial(shrink, preprocessing=preprocessing)):
        if isinstance(result, Failure):
            failures.append(result)
            continue
        if filled + len(result.values) > count:
            raise ValueError("images were added while the training set was being read")
        if pixels.shape[1] == 1 and not is_grey(result.values).all():
            grey, pixels = pixels, blank((count, 3, *pixels.shape[2:]))
            pixels[:filled] = grey[:filled]
            del grey
        pixels[filled : filled + len(result.values)] = result.values[:, : pixels.shape[1]]
        filled += len(result.values)
        names.append(result.names)
    if failures:
        raise unreadable(failures)
    if not filled:
        raise ValueError("no images to train on")
    return Block(join_names(names), pixels[:filled])


def _grey_if_colourless(block: Block) -> Array:
    """One channel if no pixel's colours differ by more than a level, as in lossy grey WebP."""
    if block.values.shape[1] == 1:
        return block.values
    spread = 0
    for slab in slabs(block):
        channels = slab.values.swapaxes(0, 1)
        spread = max(spread, (reduce(np.maximum, channels) - reduce(np.minimum, channels)).max())
        if spread > 1:
            return block.values
    if spread == 0:
        return block.values[:, :1]
    return np.concatenate([with_channels(slab.values, 1) for slab in slabs(block)])
