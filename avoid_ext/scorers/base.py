"""What every scorer shares: uint8 images in, no gradient, and batches cut to fit the cache."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor, nn
from torch.nn import functional

# On the CPU, this many pixels keep a layer's output in the cache and still repay reading the linear
# layers' weights. On a GPU the limit only bounds memory.
CHUNK_PIXELS = {"cpu": 1 << 16, "cuda": 1 << 22}
LARGEST = torch.finfo(torch.float32).max


def chunks(
    images: Tensor, limits: Mapping[str, int] = CHUNK_PIXELS, area: int | None = None
) -> Sequence[Tensor]:
    """A few images at a time. A traced graph takes the batch whole.

    Each counts as `area` pixels, if it is going to be resized.
    """
    if torch.compiler.is_compiling():
        return [images]
    pixels = limits["cuda" if images.is_cuda else "cpu"]
    size = max(1, pixels // (area or images.shape[2:].numel()))
    return images.split(size) if len(images) > size else [images]


def in_chunks(function: Callable[[Tensor], Tensor], images: Tensor) -> Tensor:
    results = [function(chunk) for chunk in chunks(images)]
    return results[0] if len(results) == 1 else torch.cat(results)


@contextmanager
def scoring(device: torch.device) -> Iterator[None]:
    """No gradients, and none of a caller's autocast, which would move the calibrated scores."""
    with torch.no_grad(), torch.autocast(device.type, enabled=False):
        yield


def finite(scores: Tensor) -> Tensor:
    return scores.nan_to_num(-LARGEST, -LARGEST)


def thumbnails(images: Tensor, size: tuple[int, int] | None) -> Tensor:
    """What the VAE sees of images that were read at a larger size for a backbone."""
    if size is None or images.shape[2:] == size:
        return images
    return in_chunks(
        lambda chunk: (
            functional.interpolate(chunk.float(), size, mode="bilinear", antialias=True)
            .round()
            .byte()
        ),
        images,
    )


class Scorer(nn.Module):
    """uint8 [B, C, H, W] -> float32 [B]; higher is more in-distribution.

    An image on which the VAE overflows gets the lowest finite score, never NaN.
    """

    thumbnail: tuple[int, int] | None = None  # the VAE's size, if images arrive larger

    def forward(self, images: Tensor) -> Tensor:
        if images.dtype != torch.uint8 or images.dim() != 4:
            raise ValueError(
                f"a scorer takes uint8 [B, C, H, W], got {images.dtype} {list(images.shape)}"
            )
        with scoring(images.device):
            return finite(self.score(thumbnails(images, self.thumbnail)))

    def score(self, images: Tensor) -> Tensor:
        raise NotImplementedError
