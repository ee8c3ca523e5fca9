"""Reading images to score, as a stream of batches."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import groupby

import numpy as np
import torch

from .items import in_rgb, is_pixels
from .layout import as_nchw, find_layout
from .loading import converted
from .names import Numbered, join_names
from .options import Input
from .parts import Block, Failure, Origin, unreadable
from .pixels import as_tensor, convert
from .randomness import with_own_random_state
from .records import Array, Batch, Images, Preprocessing
from .shard import Shard
from .sources import array_source, open_source
from .views import Size

BATCH, BATCH_PIXELS = 256, 1 << 22  # images of one size; pixels of images that keep their aspect


def read_batches(
    images: Images,
    preprocessing: Preprocessing,
    *,
    batch_size: int | None = None,
    strict: bool = True,
    shard: Shard | None = None,
) -> Iterator[Batch]:
    """Stream the images in order, `batch_size` names to each batch but the last.

    An unreadable image raises if `strict`, and otherwise is listed in its batch's `errors`.
    With a `shard`, only its batches are read.
    """
    if batch_size is None:
        batch_size = preprocessing.batch_length(BATCH_PIXELS) if preprocessing.areas else BATCH
    if batch_size < 1:
        raise ValueError(f"batch_size must be at least 1, got {batch_size}")
    if is_pixels((options := Input.of(images)).images):
        values = in_rgb(_array_values(options.images, preprocessing), options)
        if values.dtype == np.uint8 and values.shape[1:] == _shape(preprocessing) and not shard:
            return _pass_through(values, batch_size)
        source = array_source(values)
    else:
        source = open_source(images)
    parts = shard.of(source.parts(), batch_size) if shard else source.parts()
    results = converted(parts, convert, preprocessing)
    batches = _gather(results, preprocessing, batch_size, strict)
    return with_own_random_state(batches) if source.runs_user_code else batches


def read_images(images: Images, preprocessing: Preprocessing) -> torch.Tensor:
    """All the images at one size, as uint8 [N, C, H, W]; it may share the caller's memory."""
    return read_whole(images, replace(preprocessing, areas=None, keeps_colour=False)).pixels


def read_whole(images: Images, preprocessing: Preprocessing) -> Batch:
    """All the images, as one batch."""
    batches = list(read_batches(images, preprocessing))
    if len(batches) == 1:
        return batches[0]
    return Batch(
        _runs([run.numpy() for batch in batches for run in batch.runs], preprocessing),
        join_names([batch.names for batch in batches]),
        {},
        [size for batch in batches for size in batch.sizes],
        [origin for batch in batches for origin in batch.origins],
    )


def _shape(preprocessing: Preprocessing) -> tuple[int, int, int]:
    return preprocessing.channels, preprocessing.height, preprocessing.width


def _array_values(images: Array | torch.Tensor, preprocessing: Preprocessing) -> Array:
    shape = tuple(images.shape)
    if shape == (0,):
        return np.empty((0, *_shape(preprocessing)), np.uint8)
    layout = find_layout(shape)
    if layout == "NHW" and shape[0] == 3 == preprocessing.channels:
        raise ValueError(
            f"ambiguous axis order in shape {shape}: pass images[None] for one colour image, "
            "or images[:, None] for three grey ones"
        )
    return as_nchw(images, layout)


def _pass_through(values: Array, batch_size: int) -> Iterator[Batch]:
    for start in range(0, len(values), batch_size):
        pixels = values[start : start + batch_size]
        names = Numbered("", range(start, start + len(pixels)))
        yield Batch([as_tensor(pixels)], names, {}, [values.shape[2:]] * len(pixels))


def _gather(
    results: Iterable[Block | Failure], preprocessing: Preprocessing, batch_size: int, strict: bool
) -> Iterator[Batch]:
    """Regroup results of any length into batches."""
    pieces: list[Array] = []
    names: list[Sequence[str]] = []
    errors: dict[int, str] = {}
    sizes: list[Size] = []
    origins: list[Origin | None] = []
    count = 0
    for result in results:
        if isinstance(result, Failure) and strict:
            raise unreadable([result])
        run = [result.name] if isinstance(result, Failure) else result.names
        start = 0
        while start < len(run):
            stop = min(len(run), start + batch_size - count)
            if isinstance(result, Failure):
                errors[count] = result.reason
            else:  # copied now, since the source may reuse its memory for the next image
                pieces.append(result.values[start:stop].copy(order="C"))
                sizes += [result.size] * (stop - start)
                origins += [result.origin] * (stop - start)
            names.append(run[start:stop])
            count += stop - start
            start = stop
            if count == batch_size:
                yield Batch(_runs(pieces, preprocessing), join_names(names), errors, sizes, origins)
                pieces, names, errors, sizes, origins, count = [], [], {}, [], [], 0
    if count:
        yield Batch(_runs(pieces, preprocessing), join_names(names), errors, sizes, origins)


def _runs(pieces: list[Array], preprocessing: Preprocessing) -> list[torch.Tensor]:
    """Joins neighbours of one size. There is always a run, if only an empty one."""
    runs = [list(run) for _, run in groupby(pieces, lambda piece: piece.shape[1:])]
    runs = runs or [[np.empty((0, *_shape(preprocessing)), np.uint8)]]
    return [as_tensor(run[0] if len(run) == 1 else np.concatenate(run)) for run in runs]
