"""What every scorer shares: uint8 images in, no gradient, and a finite score out."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

import torch
from torch import Tensor, nn

from ..data.views import Size, view
from ..runtime.full_precision import full_precision
from ..runtime.threads import own_threads

LARGEST = torch.finfo(torch.float32).max


@contextmanager
def scoring(device: torch.device) -> Iterator[None]:
    """No gradients, and none of a caller's autocast or TF32, which would move the calibrated
    scores."""
    casts = torch.is_autocast_enabled(device.type)  # asking is far cheaper than the context
    uncast = torch.autocast(device.type, enabled=False) if casts else nullcontext()
    exact = nullcontext() if device.type == "cpu" else full_precision(device)
    with torch.no_grad(), uncast, exact, own_threads():
        yield


def finite(scores: Tensor) -> Tensor:
    return scores.nan_to_num(-LARGEST, -LARGEST)


class Scorer(nn.Module):
    """uint8 [B, C, H, W] -> float32 [B]; higher is more in-distribution.

    An image on which the VAE overflows gets the lowest finite score, never NaN.
    """

    thumbnail: Size | None = None  # the VAE's size, if images arrive larger

    def forward(self, images: Tensor) -> Tensor:
        if images.dtype != torch.uint8 or images.dim() != 4:
            raise ValueError(
                f"a scorer takes uint8 [B, C, H, W], got {images.dtype} {list(images.shape)}"
            )
        with scoring(images.device):
            return finite(self.score(view(images, self.thumbnail)))

    def score(self, images: Tensor) -> Tensor:
        raise NotImplementedError
