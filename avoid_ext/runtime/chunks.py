"""Cuts a batch into chunks whose activations fit the cache."""

from collections.abc import Callable, Mapping, Sequence

import torch
from torch import Tensor

from .devices import is_out_of_memory, limit_for
from .threads import Result, spread

# On the CPU, this many pixels keep a layer's output in the cache and still repay reading the linear
# layers' weights. On a GPU the limit only bounds memory. The fused VAE keeps one image in the cache
# whatever the chunk, so it takes more at once.
CHUNK_PIXELS = {"cpu": 1 << 16, "cuda": 1 << 22}
FUSED_PIXELS = {"cpu": 1 << 18, "cuda": 1 << 22}


def chunk_length(images: Tensor, area: int, limits: Mapping[str, int] = CHUNK_PIXELS) -> int:
    """How many of the images to take at once, if each will have `area` pixels."""
    return max(1, limit_for(images.device, limits) // area)


def chunks(images: Tensor, length: int | None = None) -> Sequence[Tensor]:
    """A few images at a time. A traced graph takes the batch whole."""
    if torch.compiler.is_compiling():
        return [images]
    length = length or chunk_length(images, images.shape[2:].numel())
    return images.split(length) if len(images) > length else [images]


def joined(parts: Sequence[Tensor], axis: int = 0) -> Tensor:
    return parts[0] if len(parts) == 1 else torch.cat(list(parts), axis)


def map_chunks(
    function: Callable[[Tensor], Result], images: Tensor, length: int | None, *, shared: bool
) -> list[Result]:
    """With `shared`, several threads may be in `function` at once.

    Where memory runs out, the work starts again in chunks of half the length.
    """
    while True:
        parts = chunks(images, length)
        try:
            return spread(function, parts, images) if shared else [function(x) for x in parts]
        except RuntimeError as error:
            if len(parts[0]) < 2 or not is_out_of_memory(error):
                raise
        length = len(parts[0]) // 2  # only out here has the traceback let go of its tensors
