"""The most unusual images, each beside its heat map, as pictures that a page can embed."""

import base64
import io
import os
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
import torch
from matplotlib import colormaps
from numpy.typing import NDArray
from PIL import Image

from ..data import MAX_SIDE, Preprocessing, read_images
from .tally import Unusual

COOL, HOT = 1.5, 6.0  # the map values at which the overlay begins, and at least where it is red


@dataclass(frozen=True)
class Card:
    image: Unusual
    picture: str
    heat_map: str


def data_url(content: bytes, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def cards(images: list[Unusual], shape: Preprocessing) -> list[Card]:
    pictures = [_picture(image, shape) for image in images]
    return [
        Card(image, _embed(picture), _embed(_overlay(picture, image.map)))
        for image, picture in zip(images, pictures, strict=True)
    ]


def _picture(image: Unusual, shape: Preprocessing) -> Image.Image:
    """From the file if that still holds this image, since the model's copy is a thumbnail."""
    scale = max(1, MAX_SIDE // max(shape.height, shape.width))
    larger = replace(shape, channels=3, height=scale * shape.height, width=scale * shape.width)
    pixels = image.pixels.expand(3, -1, -1)
    if os.path.isfile(image.name):
        with suppress(ValueError, OSError):
            if torch.equal(read_images(image.name, shape)[0], image.pixels):
                pixels = read_images(image.name, larger)[0]
    picture = Image.fromarray(pixels.permute(1, 2, 0).contiguous().numpy())
    return picture.resize((larger.width, larger.height), Image.Resampling.NEAREST)


def _overlay(picture: Image.Image, heat: NDArray[np.float32]) -> Image.Image:
    large = np.asarray(Image.fromarray(heat).resize(picture.size, Image.Resampling.BILINEAR))
    strength = ((large - COOL) / (max(HOT, large.max()) - COOL)).clip(0, 1)
    colours = colormaps["autumn_r"](strength, alpha=0.8 * np.sqrt(strength), bytes=True)
    return Image.alpha_composite(picture.convert("L").convert("RGBA"), Image.fromarray(colours))


def _embed(picture: Image.Image) -> str:
    file = io.BytesIO()
    picture.convert("RGB").save(file, "JPEG", quality=90)
    return data_url(file.getvalue(), "jpeg")
