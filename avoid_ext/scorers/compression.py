"""DEC's complexity with a file's length in place of the rank (Eq. 66)."""

import io
from dataclasses import dataclass

import torch
from torch import Tensor

from .dec import tent

LEVELS = {"jpeg": 75, "png": 6}  # Pillow's defaults


@dataclass(frozen=True)
class FileComplexity:
    """weight * (1 - |bits - bits_id| / bits_id), with bits the length of a "jpeg" or "png" file."""

    compressor: str
    bits_id: float
    weight: float = 1.0
    level: int | None = None  # a JPEG's quality or a PNG's compression level; None for LEVELS

    def __post_init__(self) -> None:
        if self.level is None:
            object.__setattr__(self, "level", LEVELS[self.compressor])

    def __call__(self, images: Tensor) -> Tensor:
        return self.weight * tent(file_bits(images, self.compressor, self.level), self.bits_id)


def file_bits(images: Tensor, compressor: str, level: int | None = None) -> Tensor:
    """uint8 [B, C, H, W] -> float32 [B]: the whole file, as Pillow writes it."""
    bits: Tensor = torch.ops.avoid_ext.file_bits.default(images, compressor, level)
    return bits


def _encode(images: Tensor, compressor: str, level: int | None = None) -> Tensor:
    from PIL import Image

    setting = "quality" if compressor == "jpeg" else "compress_level"
    options = {setting: LEVELS[compressor] if level is None else level}
    lengths = []
    for pixels in images.permute(0, 2, 3, 1).squeeze(3).cpu().numpy():
        Image.fromarray(pixels).save(file := io.BytesIO(), compressor, **options)
        lengths.append(8 * file.tell())
    return images.new_tensor(lengths, dtype=torch.float32)


def _fake(images: Tensor, compressor: str, level: int | None = None) -> Tensor:
    return images.new_empty(images.shape[:1], dtype=torch.float32)


# An op, so that torch.compile and torch.export carry the call to Pillow without looking inside.
torch.library.define(
    "avoid_ext::file_bits", "(Tensor images, str compressor, int? level=None) -> Tensor"
)
torch.library.impl("avoid_ext::file_bits", "default", _encode)
torch.library.register_fake("avoid_ext::file_bits", _fake)
