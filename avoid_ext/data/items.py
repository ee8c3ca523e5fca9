"""Lists, iterators, data sets and loaders as parts, one item after another."""

import os
import sys
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader, default_collate

from .layout import as_nchw, find_layout, slab_length
from .names import Numbered
from .options import Input
from .parts import Block, Encoded, Failure, Part, names_of
from .paths import file_parts, path_parts
from .records import Array

IMAGE_KEYS = (
    "image",
    "img",
    "images",
    "pixel_values",
    "jpg",
    "jpeg",
    "png",
    "webp",
    "bytes",
    "path",
)


def is_pil_image(item: object) -> bool:
    module = sys.modules.get("PIL.Image")  # no PIL image can exist before its module is imported
    return module is not None and isinstance(item, module.Image)


def is_pixels(item: object) -> bool:
    """An array or tensor, but not an array of paths or of other objects."""
    is_array = isinstance(item, np.ndarray) and item.dtype.kind not in "USO"
    return is_array or isinstance(item, torch.Tensor)


def is_encoded(item: object) -> bool:
    return isinstance(item, bytes | bytearray | memoryview) or hasattr(item, "read")


def in_rgb(values: Array, options: Input) -> Array:
    return values[:, ::-1] if options.channel_order == "bgr" else values


def slabs(block: Block) -> Iterator[Block]:
    """Split a block so that converting one piece takes little memory."""
    step = slab_length(block.values.shape)
    return (block.rows(slice(start, start + step)) for start in range(0, len(block.values), step))


def item_parts(items: Iterable[Any], options: Input, *, labelled: bool = False) -> Iterator[Part]:
    """Images without a file are named by their position among all the images.

    The items of a data set are `labelled`: all but the first of a tuple's fields are its targets.
    """
    position = 0
    for item in items:
        for image in _images_in(item, labelled):
            for part in _parts(image, position, options):
                position += len(names_of(part))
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
        yield from (tuple(item) if isinstance(item, list) else item for item in loader)
        return
    for batch in loader:
        batch = _image_entry(batch) if isinstance(batch, Mapping) else batch
        while isinstance(batch, list | tuple) and _has_fields(batch, loader):
            batch = batch[0]
        if isinstance(batch, list | tuple):
            yield from batch
        else:
            yield batch[:, None] if getattr(batch, "ndim", 0) == 3 else batch


def _has_fields(batch: list[Any] | tuple[Any, ...], loader: DataLoader[Any]) -> bool:
    """Whether a batch is (images, labels, ...) rather than a list of items."""
    if loader.collate_fn is default_collate:
        return not isinstance(batch[0], str | bytes)
    if all(isinstance(item, list | tuple) and all(map(_is_image, item)) for item in batch):
        raise ValueError("cannot tell images from labels in the loader's batches; pass its dataset")
    return not all(
        _is_image(item[0] if isinstance(item, list | tuple) and item else item) for item in batch
    )


def _is_image(item: object) -> bool:
    return (
        isinstance(item, str | os.PathLike | Mapping)
        or is_pil_image(item)
        or is_encoded(item)
        or getattr(item, "ndim", 0) in (2, 3, 4)
    )


def _images_in(item: Any, labelled: bool) -> Iterable[Any]:
    """Without its labels. A list of nothing but images is a batch of them."""
    if isinstance(item, Mapping):
        return _images_in(_image_entry(item), labelled)
    if not isinstance(item, list | tuple) or isinstance(item, Failure) or not item:
        return [item]
    are_images = (os.path.isfile(x) if isinstance(x, str) else _is_image(x) for x in item[1:])
    if (
        len(item) == 1
        or (labelled and (isinstance(item, tuple) or len(item) == 2))
        or not all(are_images)
    ):
        return _images_in(item[0], labelled)
    if any(isinstance(field, Mapping) for field in item[1:]) and not isinstance(item[0], Mapping):
        return [item[0]]  # (image, annotations)
    if len(item) == 2:
        raise ValueError(
            "an item holds two images, which could be a batch, or an image and its mask; pass a "
            "flat list of the images"
        )
    return [image for field in item for image in _images_in(field, labelled)]


def _image_entry(item: Mapping[Any, Any]) -> Any:
    """Of a Hugging Face or WebDataset item."""
    keys = [key for key in IMAGE_KEYS if item.get(key) is not None][:1]
    keys = keys or [key for key, x in item.items() if not isinstance(x, str) and _is_image(x)]
    if len(keys) != 1:
        raise ValueError(f"cannot tell which of {list(item)} holds the image; name it 'image'")
    return item[keys[0]]


def _parts(item: Any, position: int, options: Input) -> Iterable[Part]:
    if isinstance(item, Failure):
        return [item]
    if isinstance(item, str | os.PathLike | np.bytes_):
        return path_parts(os.fsdecode(item), options.frame_step)
    if is_encoded(item):
        name = getattr(item, "name", None)
        file = Encoded(name if isinstance(name, str) else str(position), _content(item))
        return file_parts(file, options.frame_step)
    if not (is_pixels(item) or is_pil_image(item)):
        raise TypeError(
            f"item {position} is of type {type(item).__name__}; expected a path, a PIL image, "
            "an array, a tensor, an encoded file, a dict, or an (image, label) pair"
        )
    filename = os.fsdecode(getattr(item, "filename", None) or "") if is_pil_image(item) else ""
    try:
        values = in_rgb(_array(item), options) if is_pixels(item) else _decoded(item)
    except Exception as error:  # a PIL image may be decoded only now
        return [Failure(filename or str(position), error)]
    names = [filename] if filename else Numbered("", range(position, position + len(values)))
    block = Block(names, values, from_file=is_pil_image(item) and item.format is not None)
    return [block] if len(values) == 1 else slabs(block)


def _content(item: Any) -> bytes:
    """All of a file object, which is left where it was if it can seek."""
    if not hasattr(item, "read"):
        return bytes(item)
    if not (hasattr(item, "seekable") and item.seekable()):
        return bytes(item.read())
    place = item.tell()
    item.seek(0)
    content = item.read()
    item.seek(place)
    if not isinstance(content, bytes):
        raise TypeError("a file object must be opened in binary mode, with 'rb'")
    return content


def _array(item: Any) -> Array:
    return as_nchw(item, find_layout(tuple(item.shape), single=True))


def _decoded(image: Any) -> Array:
    from .readers.stills import decode_image

    return decode_image(image)
