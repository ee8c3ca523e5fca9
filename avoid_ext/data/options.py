"""Images together with what only their user can know of them."""

from dataclasses import dataclass
from typing import Any

CHANNEL_ORDERS = ("rgb", "bgr")


@dataclass(frozen=True)
class Input:
    """Any `Images`, with the options for reading them.

    Attributes:
        channel_order: of arrays and tensors in memory. Files and PIL images know their own.
        frame_step: every so many frames of a video or a stack are read.
    """

    images: Any
    channel_order: str = "rgb"
    frame_step: int = 1

    def __post_init__(self) -> None:
        if self.channel_order not in CHANNEL_ORDERS:
            raise ValueError(f"channel_order must be 'rgb' or 'bgr', got {self.channel_order!r}")
        if not (hasattr(self.frame_step, "__index__") and self.frame_step >= 1):
            raise ValueError(f"frame_step must be a whole number from 1, got {self.frame_step!r}")

    @classmethod
    def of(cls, images: Any) -> "Input":
        return images if isinstance(images, Input) else cls(images)
