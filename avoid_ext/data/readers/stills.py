"""Files of one image, and PIL images, as upright [1, 1 or 3, H, W] arrays of any bit depth."""

import io
import logging
import struct
from contextlib import suppress
from typing import BinaryIO

import numpy as np
from PIL import ExifTags, Image, JpegImagePlugin, UnidentifiedImageError

from ..layout import as_nchw, check_pixel_count
from ..parts import Block, Encoded
from ..records import MAX_JPEG_PIXELS, MAX_PIXELS, Array, Preprocessing
from ..views import Size
from . import optional
from .orientation import swaps_sides, upright
from .signatures import Family, family_of

END_OF_JPEG = b"\xff\xd9"

# Without a handler, libpng's remarks on colour profiles and interlacing would go to stderr.
logging.getLogger("imagecodecs").addHandler(logging.NullHandler())


def decode(file: Encoded, preprocessing: Preprocessing | None = None) -> Block:
    with file.open() as stream:
        family, size = family_of(file.name, stream), None
        if family in ("tiff", "dicom"):
            from .stacks import frames_of

            return next(frames_of(file, family, 1))
        if family == "jpeg":
            values, size = _jpeg(stream, preprocessing)
        elif family == "png":
            values = _png(stream)
        elif family == "heif":
            values = _heif(stream)
        else:
            values = decode_image(_opened(stream, family))
    return Block([file.name], values, size, from_file=True)


def size_if_8_bit(file: Encoded) -> Size | None:
    """The upright size from the header alone; None where the pixels have to be seen."""
    with file.open() as stream:
        if (family := family_of(file.name, stream)) == "tiff":
            from .tiff import size_if_8_bit

            return size_if_8_bit(stream)
        if family in ("dicom", "heif") or (family == "png" and _png_header(stream)[2] == 16):
            return None
        image = _opened(stream, family)
        if image.mode.startswith(("I", "F")):
            return None
        # A PNG without EXIF ahead of its pixels would be decoded to look for it behind them.
        turned = (family != "png" or "exif" in image.info) and swaps_sides(_orientation(image))
        return (image.width, image.height) if turned else (image.height, image.width)


def decode_image(image: Image.Image) -> Array:
    """A caller's image is left as it is."""
    check_pixel_count(image.height, image.width)
    image.load()  # a TIFF turns itself upright here
    return upright(_values(image), _orientation(image))


def _opened(stream: BinaryIO, family: Family) -> Image.Image:
    if family == "jpeg":  # Image.open would refuse a phone's largest
        image: Image.Image = JpegImagePlugin.JpegImageFile(stream)
        check_pixel_count(image.height, image.width, MAX_JPEG_PIXELS)
        return image
    try:
        image = Image.open(stream)
    except Image.DecompressionBombError as error:
        raise ValueError(f"past the limit of {MAX_PIXELS:,} pixels an image") from error
    except UnidentifiedImageError as error:
        empty = not stream.seek(0, io.SEEK_END)
        cause = "the file is empty" if empty else "damaged, or not in a known image format"
        raise ValueError(cause) from error
    return _still(image)


def _still(image: Image.Image) -> Image.Image:
    check_pixel_count(image.height, image.width)
    if image.format == "EPS":  # Pillow would hand it to Ghostscript to run
        raise ValueError("PostScript is not read; convert it to PNG")
    if image.format == "FITS" and image.mode != "L":  # Pillow takes the bytes in the wrong order
        raise ValueError("FITS of more than 8 bits is not read; convert it to TIFF")
    if getattr(image, "is_animated", False):
        raise ValueError(f"an animated {image.format}; save one image a file, or a video")
    return image


def _jpeg(stream: BinaryIO, preprocessing: Preprocessing | None) -> tuple[Array, Size]:
    """Also returns its own upright size, since it may be decoded at a reduced one."""

    def read(source: BinaryIO) -> tuple[Array, Size]:
        image = _opened(source, "jpeg")
        size = image.size if swaps_sides(_orientation(image)) else image.size[::-1]
        if preprocessing and (side := preprocessing.reduction_for(size)) > 1:
            image.draft(None, (image.width // side, image.height // side))
        return decode_image(image), size

    try:
        return read(stream)
    except OSError:
        # Some cameras leave out the end marker. All pixels are there if filler changes none.
        stream.seek(0)
        content = stream.read()
        ended, filled = (read(io.BytesIO(content + x + END_OF_JPEG)) for x in (b"", b"\x5a" * 64))
        if np.array_equal(ended[0], filled[0]):
            return ended
        raise


def _png(stream: BinaryIO) -> Array:
    """Pillow keeps only 8 bits of 16-bit colour, and refuses a faulty colour profile."""
    width, height, bits = _png_header(stream)
    check_pixel_count(height, width)
    image = None
    with suppress(ValueError, UnidentifiedImageError):
        image = Image.open(stream)
    if image is not None and bits != 16:
        return decode_image(_still(image))
    from imagecodecs import png_decode

    stream.seek(0)
    values = np.atleast_3d(png_decode(stream.read()))
    turned = _orientation(image) if image is not None and "exif" in image.info else 1
    return upright(as_nchw(values, "HWC"), turned)


def _png_header(stream: BinaryIO) -> tuple[int, ...]:
    """The width, the height and the bits of a sample."""
    head = stream.read(25)
    stream.seek(0)
    if len(head) < 25:
        raise ValueError("the file is truncated")
    return struct.unpack(">IIB", head[16:])


def _heif(stream: BinaryIO) -> Array:
    """The primary image, which libheif turns upright."""
    library = optional("pi_heif", "heif", "HEIC")
    try:
        image = library.open_heif(stream)
        check_pixel_count(*image.size[::-1])
        return as_nchw(np.atleast_3d(np.array(image)), "HWC")
    except (ValueError, EOFError, RuntimeError, SyntaxError) as error:
        raise ValueError(f"cannot decode it as HEIC: {error}") from error


def _orientation(image: Image.Image) -> object:
    try:
        return image.getexif().get(ExifTags.Base.Orientation, 1)
    except Exception:  # damaged EXIF, which viewers pass over too
        return 1


def _values(image: Image.Image) -> Array:
    if image.mode == "I" and image.format == "PPM":  # 16-bit grey, which Pillow widens
        return np.asarray(image).astype(np.uint16)[None, None]
    if image.mode.startswith("I;16") and image.format == "TIFF":
        # Pillow undoes "white is zero" for 8 bits but not for 16.
        inverted = image.getexif().get(ExifTags.Base.PhotometricInterpretation) == 0
        return (~np.asarray(image) if inverted else np.asarray(image))[None, None]
    if image.mode == "P":
        # With a transparent palette, converting to RGB warns and to RGBA alters the original.
        image = image.copy().convert("RGBA")
    elif len(image.getbands()) > 1 and image.mode not in ("RGB", "RGBA", "LA"):
        image = image.convert("RGB")
    if image.mode == "RGB":  # as Pillow holds it, which spares packing it for torch to unpack again
        padded = np.frombuffer(image.tobytes("raw", "RGBX"), np.uint8)
        return padded.reshape(1, image.height, image.width, 4).transpose(0, 3, 1, 2)[:, :3]
    return as_nchw(np.atleast_3d(np.asarray(image)), "HWC")
