"""Lists, iterators, data sets and loaders as parts, one item after another."""

import os
import sys
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader, default_collate

from .layout import as_nchw, find_layout, slab_length
from .names import Numbered
from .parts import Block, Failure, Part
from .paths import path_parts
from .records import Array


def is_pil_image(item: object) -> bool:
    module = sys.modules.get("PIL.Image")  # no PIL image can exist before its module is imported
    return module is not None and isinstance(item, module.Image)


def slabs(block: Block) -> Iterator[Block]:
    """Split a block so that converting one piece takes little memory."""
    step = slab_length(block.values.shape)
    for start in range(0, len(block.values), step):
        yield Block(block.names[start : start + step], block.values[start : start + step])


def item_parts(items: Iterable[Any]) -> Iterator[Part]:
    """Images without a file are named by their position among all the images."""
    position = 0
    for item in items:
        for part in _parts(_without_label(item), position):
            position += len(part.names) if isinstance(part, Block) else 1
            yield part


def dataset_items(dataset: Any) -> Iterator[Any]:
    """The items of a data set with a length and an index; one that fails does not end it."""
    for index in range(len(dataset)):
        try:
            yield dataset[index]
        except Exception as error:  # the caller's code may raise anything
            yield Failure(str(index), error)


def loader_items(loader: DataLoader[Any]) -> Iterator[Any]:
    """The loader's batches as arrays of four axes, or as single items if they are not stacked."""
    if loader.batch_sampler is None:
        yield from loader
        return
    for batch in loader:
        while isinstance(batch, list | tuple) and _has_fields(batch, loader):
            batch = batch[0]
        if isinstance(batch, list | tuple):
            yield from batch
        else:
            yield batch[:, None] if getattr(batch, "ndim", 0) == 3 else batch


def _has_fields(batch: list[Any] | tuple[Any, ...], loader: DataLoader[Any]) -> bool:
    """Whether a batch is (images, labels, ...) rather than a list of items."""
    if loader.collate_fn is default_collate:
        return not isinstance(batch[0], str)
    if all(isinstance(item, list | tuple) and all(map(_is_image, item)) for item in batch):
        raise ValueError("cannot tell images from labels in the loader's batches; pass its dataset")
    return not all(_is_image(_without_label(item)) for item in batch)


def _is_image(item: object) -> bool:
    return (
        isinstance(item, str | os.PathLike)
        or is_pil_image(item)
        or getattr(item, "ndim", 0) in (2, 3)
    )


def _without_label(item: Any) -> Any:
    is_pair = isinstance(item, list | tuple) and not isinstance(item, Failure) and len(item) > 0
    return item[0] if is_pair else item


def _parts(item: Any, position: int) -> Iterable[Part]:
    if isinstance(item, Failure):
        return [item]
    if isinstance(item, str | os.PathLike):
        return path_parts(os.fsdecode(item))
    if not (isinstance(item, np.ndarray | torch.Tensor) or is_pil_image(item)):
        raise TypeError(
            f"item {position} is of type {type(item).__name__}; expected a path, a PIL image, "
            "an array, a tensor, or an (image, label) pair"
        )
    filename = os.fsdecode(getattr(item, "filename", None) or "") if is_pil_image(item) else ""
    try:
        values = _values(item)
    except Exception as error:  # a PIL image may be decoded only now
        return [Failure(filename or str(position), error)]
    names = [filename] if filename else Numbered("", range(position, position + len(values)))
    return [Block(names, values)] if len(values) == 1 else slabs(Block(names, values))


def _values(item: Any) -> Array:
    if isinstance(item, np.ndarray | torch.Tensor):
        return as_nchw(item, find_layout(tuple(item.shape), single=True))
    from .decoding import decode_image

    return decode_image(item)
