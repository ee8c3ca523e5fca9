"""How much colour an image has, for a model that was fitted to grey ones."""

import torch
from torch import Tensor
from torch.nn import functional

from .base import Extractor, Features


class Chroma(Extractor, type_name="chroma"):
    """chroma [B, 1]: the most that the colours differ over `window` x `window` pixels."""

    provides = ("chroma",)
    sees_colour = True
    window: int = 2

    def forward(self, images: Tensor) -> Features:
        if images.shape[1] == 1:
            return {"chroma": images.new_zeros(images.shape[0], 1, dtype=torch.float32)}
        ranges = (images.amax(1, keepdim=True) - images.amin(1, keepdim=True)).float()
        return {"chroma": functional.avg_pool2d(ranges, self.window, 1).amax((2, 3))}
