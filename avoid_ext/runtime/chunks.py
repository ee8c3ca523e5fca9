"""Cuts a batch into chunks whose activations fit the cache."""

from collections.abc import Callable, Mapping, Sequence

import torch
from torch import Tensor

# On the CPU, this many pixels keep a layer's output in the cache and still repay reading the linear
# layers' weights. On a GPU the limit only bounds memory.
CHUNK_PIXELS = {"cpu": 1 << 16, "cuda": 1 << 22}


def chunk_length(images: Tensor, area: int, limits: Mapping[str, int] = CHUNK_PIXELS) -> int:
    """How many of the images to take at once, if each will have `area` pixels."""
    return max(1, limits["cuda" if images.is_cuda else "cpu"] // area)


def chunks(images: Tensor, length: int | None = None) -> Sequence[Tensor]:
    """A few images at a time. A traced graph takes the batch whole."""
    if torch.compiler.is_compiling():
        return [images]
    length = length or chunk_length(images, images.shape[2:].numel())
    return images.split(length) if len(images) > length else [images]


def joined(parts: Sequence[Tensor], axis: int = 0) -> Tensor:
    return parts[0] if len(parts) == 1 else torch.cat(list(parts), axis)


def in_chunks(function: Callable[[Tensor], Tensor], images: Tensor) -> Tensor:
    return joined([function(chunk) for chunk in chunks(images)])
