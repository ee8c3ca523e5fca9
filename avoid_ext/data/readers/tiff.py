"""TIFF files, through tifffile: any bit depth, and stacks of pages."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO

import numpy as np
import tifffile
from PIL import Image

from ..alpha import without_alpha
from ..layout import check_pixel_count
from ..records import Array
from ..views import Size
from .orientation import swaps_sides, upright

RAW_SUFFIXES = (".dng", ".nef", ".nrw", ".cr2", ".arw", ".sr2", ".pef", ".srw", ".3fr", ".iiq")
WHITE_IS_ZERO, BLACK_IS_ZERO, RGB, PALETTE, CMYK, YCBCR = 0, 1, 2, 3, 5, 6
JPEG = (6, 7)  # its decoder gives RGB


def count(name: str, stream: BinaryIO) -> int:
    with _opened(stream, name) as file:
        frames = _hidden_frames(file) or len(_pages(file))
        _refuse_truncated(file)
        return frames


def size_if_8_bit(stream: BinaryIO) -> Size | None:
    with _opened(stream) as file:
        page = _pages(file)[0]
        size = page.imagelength, page.imagewidth
        check_pixel_count(*size)
        if page.dtype not in (np.uint8, np.bool_):
            return None
        return size[::-1] if swaps_sides(page.tags.valueof("Orientation")) else size


def frames(stream: BinaryIO, step: int) -> Iterator[tuple[Array, None]]:
    with _opened(stream) as file:
        pages = _pages(file)
        for page in pages:
            check_pixel_count(page.imagelength * page.imagedepth, page.imagewidth)
        if hidden := _hidden_frames(file):
            page, code = pages[0], file.byteorder + pages[0].dtype.char
            for index in range(0, hidden, step):
                offset = page.dataoffsets[0] + index * page.nbytes
                yield _picture(page, file.filehandle.read_array(code, page.size, offset)), None
        else:
            yield from (
                (_picture(page, page.asarray(maxworkers=1)), None) for page in pages[::step]
            )


@contextmanager
def _opened(stream: BinaryIO, name: str = "") -> Iterator[Any]:
    with tifffile.TiffFile(stream, _multifile=False) as file:
        if not len(file.pages):
            raise ValueError("the TIFF is damaged or truncated, and has no page")
        if file.pages.first.is_dng or name.lower().endswith(RAW_SUFFIXES):
            raise ValueError("a camera raw file, of which only a preview could be read; develop it")
        yield file


def _pages(file: Any) -> list[Any]:
    """Without thumbnails, the levels of a pyramid, and transparency masks."""
    pages = [page.aspage() for page in file.pages]
    return [page for page in pages if not (page.is_reduced or page.is_mask)] or pages[:1]


def _refuse_truncated(file: Any) -> None:
    """tifffile only logs that the chain of pages leads past the end."""
    file.filehandle.seek(file.pages.next_page_offset)
    link = file.filehandle.read(file.tiff.offsetsize)
    if int.from_bytes(link, "little" if file.byteorder == "<" else "big") >= file.filehandle.size:
        raise ValueError(f"the TIFF is truncated after page {len(file.pages)}")


def _hidden_frames(file: Any) -> int:
    """ImageJ may write one page for a whole stack, whose frames then follow one another."""
    if len(file.pages) > 1 or not (file.is_imagej or file.is_shaped or file.is_stk):
        return 0
    if file.is_imagej and file.pages.first.is_final and file.pages.first.samplesperpixel == 1:
        return int(file.imagej_metadata.get("images", 1))  # `series` would hide a truncation
    series = file.series[0]
    return math.prod(series.shape) // file.pages.first.size if series.is_truncated else 0


def _picture(page: Any, samples: Array) -> Array:
    planes, depth, height, width, interleaved = page.shaped
    if depth > 1:
        raise ValueError("a TIFF volume in one page; save a page for each slice")
    values = samples.reshape(planes, height, width, interleaved).transpose(0, 3, 1, 2)
    values, kind = values.reshape(1, -1, height, width), page.photometric
    if page.dtype == np.uint8 and page.bitspersample < 8 and kind != PALETTE:
        values = (values * (255 / (2**page.bitspersample - 1))).round().astype(np.uint8)
    if kind == PALETTE:
        colours = page.colormap  # its entries have 16 bits, though some programs write 8
        colours = (colours >> 8 if colours.max() > 255 else colours).astype(np.uint8)
        values = colours[:, values[0, 0].astype(np.intp)][None]
    elif (
        kind in (CMYK, YCBCR)
        and values.dtype == np.uint8
        and (kind == CMYK or page.compression not in JPEG)
    ):
        mode = "CMYK" if kind == CMYK else "YCbCr"
        image = Image.merge(
            mode, [Image.fromarray(x) for x in values[0, : Image.getmodebands(mode)]]
        )
        values = np.asarray(image.convert("RGB")).transpose(2, 0, 1)[None]
    elif kind not in (WHITE_IS_ZERO, BLACK_IS_ZERO, RGB) and page.compression not in JPEG:
        raise ValueError(f"a TIFF of {getattr(kind, 'name', kind)} samples; save it as grey or RGB")
    bands, has_alpha = values.shape[1], tuple(page.extrasamples[-1:]) in ((1,), (2,))
    if bands - has_alpha not in (1, 3) and not (kind == RGB and bands == 4):
        raise ValueError(f"it has {bands} bands, and a model takes grey or RGB; save those alone")
    values = without_alpha(values) if has_alpha else values[:, :3]
    if kind == WHITE_IS_ZERO:
        values = -values if values.dtype.kind == "f" else ~values
    return upright(values, page.tags.valueof("Orientation"))
