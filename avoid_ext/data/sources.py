"""Which kind of input the caller gave."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset, IterableDataset

from .array_files import array_file_blocks, map_npy
from .items import dataset_items, is_pil_image, item_parts, loader_items, slabs
from .layout import as_nchw, find_layout
from .names import Numbered
from .parts import Block, Part
from .paths import file_kind, path_parts
from .records import Array, Images


class Source(NamedTuple):
    parts: Callable[[], Iterator[Part]]
    whole: Callable[[], Block | None] = lambda: None  # all images, if they need no reading
    once: bool = False  # `parts` may be called only once
    runs_user_code: bool = False  # which may draw random numbers


def open_source(images: Images) -> Source:
    if isinstance(images, str | os.PathLike):
        return _open_path(os.fsdecode(images))
    if isinstance(images, np.ndarray | torch.Tensor):
        return array_source(as_nchw(images, find_layout(tuple(images.shape))))
    if is_pil_image(images):
        return Source(partial(item_parts, [images]))
    if isinstance(images, list | tuple):
        return Source(partial(item_parts, images))
    if isinstance(images, DataLoader):
        return Source(partial(item_parts, loader_items(images)), once=True, runs_user_code=True)
    if not isinstance(images, bytes | bytearray | Mapping | set | frozenset):
        if _is_indexed(images):
            return Source(lambda: item_parts(dataset_items(images)), runs_user_code=True)
        if isinstance(images, Iterable):
            return Source(partial(item_parts, images), once=True, runs_user_code=True)
    raise TypeError(
        f"cannot read images from type {type(images).__name__}; expected a path, a PIL image, "
        "an array, a tensor, a list of these, a Dataset with a length, or a DataLoader"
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


def _open_path(path: str) -> Source:
    if not os.path.exists(path):
        raise FileNotFoundError(f"no such file or folder: {path}")
    if os.path.isfile(path) and file_kind(path) == "array":
        return Source(partial(array_file_blocks, path), whole=partial(map_npy, path))
    return Source(partial(path_parts, path))
