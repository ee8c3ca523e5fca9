"""An image with its outlines, a close-up and its heat map, as pictures that a page can embed."""

import base64
import io
import os
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
from matplotlib import colormaps
from PIL import Image
from scipy import ndimage

from ..data import Preprocessing, read_whole
from ..data.records import within
from ..detection.regions import Map, Mask, boxes_of
from .gallery import Shown, checksum

COOL, HOT = 1.5, 6.0  # the map values at which the overlay begins, and at least where it is red
OUTLINE = (255, 32, 64)
LARGE, SMALL = 640, 256  # the longer side of a picture, for camera images and for thumbnails
ORIGINAL_PIXELS = 1 << 24  # at most, of the image that a close-up is cut from


@dataclass(frozen=True)
class Card:
    """`close_up` is None where there is no mask, or it fills much of the image."""

    name: str
    score: float
    p_value: float
    is_ood: bool
    reason: str
    picture: str
    close_up: str | None
    heat_map: str


def data_url(content: bytes, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def card(shown: Shown, shape: Preprocessing) -> Card:
    found, row, original = shown.found, shown.row, _original(shown, shape)
    height, width = found.sizes[row]
    scale = (LARGE if max(height, width) > SMALL / 4 else SMALL) / max(height, width)
    size = max(1, round(scale * height)), max(1, round(scale * width))
    picture, mask = _resized(original, size[::-1]), found.mask_at(row, size)
    close_up = _close_up(original, mask) if max(size) == LARGE else None
    return Card(
        found.names[row],
        shown.score,
        found.p_values[row],
        found.is_ood[row],
        found.reasons[row],
        _embed(_outlined(picture, mask)),
        _embed(close_up) if close_up else None,
        _embed(_overlay(picture, found.map_at(row, size))),
    )


def _original(shown: Shown, shape: Preprocessing) -> Image.Image:
    """From the file if that still holds this image, since the model's copy may be smaller."""
    name, pixels = shown.found.names[shown.row], shown.pixels
    if os.path.isfile(name):
        height, width = within(shown.found.sizes[shown.row], (1, ORIGINAL_PIXELS))
        whole = replace(shape, channels=3, height=height, width=width, areas=None)
        with suppress(ValueError, OSError):
            if checksum(read_whole(name, shape).pixels[0]) == shown.checksum:
                pixels = read_whole(name, whole).pixels[0]
    return Image.fromarray(pixels.expand(3, -1, -1).permute(1, 2, 0).contiguous().numpy())


def _resized(picture: Image.Image, size: tuple[int, int]) -> Image.Image:
    """A thumbnail's pixels are shown as squares."""
    tiny = max(picture.size) <= SMALL / 4
    return picture.resize(size, Image.Resampling.NEAREST if tiny else Image.Resampling.LANCZOS)


def _outlined(picture: Image.Image, mask: Mask) -> Image.Image:
    """The line runs outside the mask, so that it hides none of the defect."""
    pixels = np.array(picture)
    pixels[ndimage.binary_dilation(mask, iterations=3) & ~mask] = OUTLINE
    return Image.fromarray(pixels)


def _close_up(original: Image.Image, mask: Mask) -> Image.Image | None:
    """A square around the largest box, with nothing drawn on it."""
    if not mask.any():
        return None
    left, top, right, bottom = boxes_of(mask)[0]
    rows, columns = mask.shape
    side = min(max(1.6 * (right - left), 1.6 * (bottom - top), LARGE / 8), rows, columns)
    if side > 0.7 * LARGE:
        return None
    x = min(max((left + right - side) / 2, 0), columns - side)
    y = min(max((top + bottom - side) / 2, 0), rows - side)
    across, down = original.width / columns, original.height / rows
    box = across * x, down * y, across * (x + side), down * (y + side)
    inside = (*box[:2], min(box[2], original.width), min(box[3], original.height))
    return original.resize((LARGE, LARGE), Image.Resampling.BICUBIC, inside)


def _overlay(picture: Image.Image, heat: Map) -> Image.Image:
    strength = ((heat - COOL) / (max(HOT, heat.max()) - COOL)).clip(0, 1)
    colours = colormaps["autumn_r"](strength, alpha=0.8 * np.sqrt(strength), bytes=True)
    return Image.alpha_composite(picture.convert("L").convert("RGBA"), Image.fromarray(colours))


def _embed(picture: Image.Image) -> str:
    file = io.BytesIO()
    picture.convert("RGB").save(file, "JPEG", quality=85, subsampling=0)
    return data_url(file.getvalue(), "jpeg")
