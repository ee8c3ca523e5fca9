"""Which kind of input the caller gave."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from torch.utils.data import DataLoader, Dataset, IterableDataset

from .items import (
    dataset_items,
    in_rgb,
    is_encoded,
    is_pil_image,
    is_pixels,
    item_parts,
    loader_items,
    slabs,
)
from .layout import as_nchw, find_layout
from .listing import is_pattern
from .names import Numbered
from .options import Input
from .parts import Block, Part
from .paths import path_parts
from .readers.array_files import array_file_blocks, map_npy
from .readers.signatures import family_of
from .records import Array, Images


class Source(NamedTuple):
    parts: Callable[[], Iterator[Part]]
    whole: Callable[[], Block | None] = lambda: None  # all images, if they need no reading
    once: bool = False  # `parts` may be called only once
    runs_user_code: bool = False  # which may draw random numbers


def open_source(given: Images | Input) -> Source:
    options = Input.of(given)
    images: Any = options.images
    if isinstance(images, str | os.PathLike):
        return _open_path(os.fsdecode(images), options.frame_step)
    if is_pixels(images):
        return array_source(in_rgb(as_nchw(images, find_layout(tuple(images.shape))), options))
    items = partial(item_parts, options=options)
    if is_pil_image(images) or is_encoded(images) or isinstance(images, Mapping):
        return Source(partial(items, [images]), once=hasattr(images, "read"))
    if isinstance(images, np.ndarray):
        return Source(partial(items, images.ravel()))
    if isinstance(images, list | tuple):
        return Source(partial(items, images), once=any(hasattr(x, "read") for x in images))
    labelled = partial(items, labelled=True)
    if isinstance(images, DataLoader):
        return Source(partial(labelled, loader_items(images)), once=True, runs_user_code=True)
    if _is_indexed(images):
        return Source(lambda: labelled(dataset_items(images)), runs_user_code=True)
    if isinstance(images, Iterable) and not isinstance(images, set | frozenset):
        parts = partial(items, images, labelled=isinstance(images, Dataset))
        return Source(parts, once=True, runs_user_code=True)
    raise TypeError(
        f"cannot read images from type {type(images).__name__}; expected a path, a PIL image, "
        "an array, a tensor, an encoded file, a list of these, a Dataset or a DataLoader"
    )


def array_source(values: Array) -> Source:
    """For an array whose axes are known to be N, C, H, W."""
    block = Block(Numbered("", range(len(values))), values)
    return Source(partial(slabs, block), whole=lambda: block)


def _is_indexed(images: Any) -> bool:
    if isinstance(images, IterableDataset) or not hasattr(images, "__len__"):
        return False
    if isinstance(images, Dataset | Sequence):
        return True
    return hasattr(images, "__getitem__") and not isinstance(images, Iterable)


def _open_path(path: str, frame_step: int) -> Source:
    if not os.path.exists(path) and not is_pattern(path):
        raise FileNotFoundError(f"no such file or folder: {path}")
    if os.path.isfile(path):
        with open(path, "rb") as file:
            if family_of(path, file) == "array":
                return Source(partial(array_file_blocks, path), whole=partial(map_npy, path))
    return Source(partial(path_parts, path, frame_step))
