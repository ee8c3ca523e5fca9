"""Image files and PIL images as upright [1, 1 or 3, H, W] arrays at their own bit depth."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import BinaryIO

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError
from PIL.ImageFile import ImageFile

from .layout import as_nchw, check_pixel_count
from .pixels import is_grey
from .records import MAX_PIXELS, Array

# Unpacking 16-bit colour keeps the high bytes; under the other byte order it keeps the low ones.
_OTHER_BYTE_ORDER = {";16B": ";16L", ";16L": ";16B", ";16N": ";16B"}


def decode_file(path: str) -> Array:
    with _opened(path) as (file, image):
        rawmode = _rawmode(image)
        if rawmode == "LA;16B":  # Pillow has no such mode, but the four bytes fit RGBA
            grey = np.asarray(ImageOps.exif_transpose(_reopened(file, "RGBA"))).view(">u2")
            return as_nchw(grey, "HWC")
        ImageOps.exif_transpose(image, in_place=True)
        values = _values(image)
        if _is_16_bit_colour(rawmode) and is_grey(values)[0]:  # may be grey saved as RGB
            other = rawmode[:-4] + _OTHER_BYTE_ORDER[rawmode[-4:]]
            values = values.astype(np.uint16) << 8 | decode_image(_reopened(file, other))
        return values


def decode_image(image: Image.Image) -> Array:
    """Decode a caller's image, which is left as it is."""
    check_pixel_count(image.height, image.width)
    image.load()  # a TIFF turns itself upright here
    return _values(image if _orientation(image) == 1 else ImageOps.exif_transpose(image))


def peek_file(path: str) -> tuple[int, int] | None:
    """The upright (height, width) from the header; None where the file may hold 16-bit grey."""
    with _opened(path) as (_, image):
        if image.mode.startswith("I") or ";16" in _rawmode(image):
            return None
        turned = image.format != "TIFF" and _orientation(image) in (5, 6, 7, 8)
        return (image.width, image.height) if turned else (image.height, image.width)


@contextmanager
def _opened(path: str) -> Iterator[tuple[BinaryIO, ImageFile]]:
    with open(path, "rb") as file:
        try:
            image = Image.open(file)
        except Image.DecompressionBombError as error:
            raise ValueError(f"past the limit of {MAX_PIXELS:,} pixels an image") from error
        except UnidentifiedImageError as error:
            raise ValueError(_why_unidentified(path)) from error
        check_pixel_count(image.height, image.width)
        if image.format == "EPS":  # Pillow would hand it to Ghostscript to run
            raise ValueError("PostScript is not read; convert it to PNG")
        # Cameras append previews and depth maps to a JPEG (MPO); the first frame is the photo.
        if image.format != "MPO" and getattr(image, "is_animated", False):
            raise ValueError(f"a multi-page or animated {image.format}; save one image a file")
        if image.format == "TIFF" and _has_16_bit_planes(image):  # Pillow garbles them silently
            raise ValueError("a 16-bit TIFF with a plane for each colour; save it interleaved")
        yield file, image


def _has_16_bit_planes(image: Image.Image) -> bool:
    tags = image.getexif()
    bits = np.max(tags.get(ExifTags.Base.BitsPerSample, 1))
    planar = tags.get(ExifTags.Base.PlanarConfiguration) == 2 and len(image.getbands()) > 1
    return bool(planar and bits == 16)


def _why_unidentified(path: str) -> str:
    if os.path.getsize(path) == 0:
        return "the file is empty"
    if path.lower().endswith((".heic", ".heif")):
        return "HEIC is not supported; convert it to PNG or JPEG"
    return "damaged, or not in an image format that Pillow reads"


def _orientation(image: Image.Image) -> object:
    return image.getexif().get(ExifTags.Base.Orientation, 1)


def _values(image: Image.Image) -> Array:
    if image.mode == "I" and image.format == "PPM":  # 16-bit grey, which Pillow widens
        return as_nchw(np.asarray(image).astype(np.uint16), "HW")
    if image.mode.startswith("I;16") and image.format == "TIFF":
        # Pillow undoes "white is zero" for 8 bits but not for 16.
        inverted = image.getexif().get(ExifTags.Base.PhotometricInterpretation) == 0
        return as_nchw(~np.asarray(image) if inverted else np.asarray(image), "HW")
    if image.mode == "P":
        # With a transparent palette, converting to RGB warns and to RGBA alters the original.
        image = image.copy().convert("RGBA")
    elif len(image.getbands()) > 1 and image.mode not in ("RGB", "RGBA", "LA"):
        image = image.convert("RGB")
    if image.mode == "RGB":  # as Pillow holds it, which spares packing it for torch to unpack again
        padded = np.frombuffer(image.tobytes("raw", "RGBX"), np.uint8)
        return as_nchw(padded.reshape(image.height, image.width, 4), "HWC")
    values = np.asarray(image)
    return as_nchw(values, "HW" if values.ndim == 2 else "HWC")


def _rawmode(image: ImageFile) -> str:
    """How the samples of a PNG or TIFF that is not loaded yet are stored, such as "RGB;16B"."""
    if image.format not in ("PNG", "TIFF") or not image.tile:
        return ""
    arguments = image.tile[0].args
    return str(arguments[0] if isinstance(arguments, tuple) else arguments)


def _is_16_bit_colour(rawmode: str) -> bool:
    return rawmode[:-4] in ("RGB", "RGBA", "RGBX") and rawmode[-4:] in _OTHER_BYTE_ORDER


def _reopened(file: BinaryIO, rawmode: str) -> ImageFile:
    """Open the file again, to unpack its samples as `rawmode`."""
    image = Image.open(file)
    image.tile = [
        tile._replace(args=(rawmode, *tile.args[1:]) if isinstance(tile.args, tuple) else rawmode)
        for tile in image.tile
    ]
    return image
