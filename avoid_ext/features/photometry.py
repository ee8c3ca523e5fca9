"""What a camera image's lighting, focus and shape are like as a whole."""

import math

import torch
from torch import Tensor

from .base import Extractor, Features


class Photometry(Extractor, type_name="photometry"):
    """Each is a natural logarithm, so that a difference of 0.1 is about 10%.

    - lighting [B, 2 or 4]: the mean level; the contrast over that mean; red and blue over green.
    - sharpness [B, 1]: the RMS second difference of pixels `near` apart, over that at `far`. Next
      neighbours would measure the noise, which saving an image again removes.
    - aspect [B, 1]: the width over the height.
    """

    provides = ("lighting", "sharpness", "aspect")
    near: int = 2
    far: int = 8
    floor: float = 1.0  # grey levels, added before each logarithm
    detail_floor: float = 0.2  # the same, for second differences

    def forward(self, images: Tensor) -> Features:
        green = images[:, images.shape[1] // 2].float()
        means = (images[..., ::2, ::2].float().mean((2, 3)) + self.floor).log()
        level = means[:, images.shape[1] // 2, None]
        contrast = self._log_rms(green - green.mean((1, 2), keepdim=True), self.floor) - level
        colours = means[:, ::2] - level if images.shape[1] == 3 else means[:, :0]
        near, far = (self._detail(green, step) for step in (self.near, self.far))
        return {
            "lighting": torch.cat([means.mean(1, keepdim=True), contrast, colours], dim=1),
            "sharpness": near - far,
            "aspect": self._log_ratio(level, images.shape[3], images.shape[2]),
        }

    def _detail(self, green: Tensor, step: int) -> Tensor:
        step = min(step, (min(*green.shape[1:]) - 1) // 2)
        ends = green[:, 2 * step :, 2 * step :] + green[:, : -2 * step, : -2 * step]
        return self._log_rms(
            ends.sub_(green[:, step:-step, step:-step], alpha=2), self.detail_floor
        )

    @staticmethod
    def _log_ratio(like: Tensor, width: int, height: int) -> Tensor:
        if torch.compiler.is_compiling():  # `math.log` would fix the sides
            return (torch.full_like(like, width) / height).log()
        return torch.full_like(like, math.log(width / height))

    @staticmethod
    def _log_rms(values: Tensor, floor: float) -> Tensor:
        return (values.square_().mean((1, 2)).sqrt() + floor).log()[:, None]
