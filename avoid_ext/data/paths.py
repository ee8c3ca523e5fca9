"""Files and folders as parts: what is read, what is reported, and what is passed over."""

import codecs
import os
from collections.abc import Iterator
from typing import Literal

from .array_files import array_file_blocks, is_array_file
from .parts import Failure, Part

# Never passed over, whatever they hold. Some cannot be decoded, and are then reported.
_IMAGE_SUFFIXES = (
    *(".png", ".jpg", ".jpeg", ".jfif", ".tif", ".tiff", ".bmp", ".webp", ".gif", ".avif"),
    *(".ppm", ".pgm", ".pbm", ".pnm", ".jp2", ".tga", ".heic", ".heif", ".svg", ".eps", ".xpm"),
)
# Binary files that commonly lie beside images. Other binary files are tried as images.
_OTHER_SUFFIXES = (
    *(".ds_store", ".db", ".sqlite", ".lnk", ".pyc", ".cache", ".swp"),
    *(".pdf", ".doc", ".docx", ".xls", ".xlsx", ".ods", ".odt", ".ppt", ".pptx", ".parquet"),
    *(".zip", ".tar", ".tar.gz", ".tgz", ".7z", ".rar"),
    *(".safetensors", ".checkpoint", ".ckpt", ".pt", ".pth", ".pkl", ".onnx"),
)
_TEXT_BYTES = bytes([*b"\t\n\f\r\x1a\x1b", *range(32, 256)])


def file_kind(path: str) -> Literal["image", "array", "text"]:
    """Go by the suffix if it is an image's, and otherwise by the first bytes."""
    if path.lower().endswith(_IMAGE_SUFFIXES):
        return "image"
    with open(path, "rb") as file:
        head = file.read(1024)
    if is_array_file(path, head):
        return "array"
    utf16 = head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return "text" if utf16 or not head.translate(None, _TEXT_BYTES) else "image"


def path_parts(path: str) -> Iterator[Part]:
    """The parts of a path that the caller named: nothing about it is passed over."""
    if not os.path.isdir(path):
        yield from _file_parts(path, skip_text=False)
        return
    empty = True
    for part in _folder_parts(path, frozenset()):
        empty = False
        yield part
    if empty:
        raise ValueError(f"no images in the folder {path}")


def _file_parts(path: str, *, skip_text: bool) -> Iterator[Part]:
    try:
        kind = file_kind(path)
        if kind == "array":
            yield from array_file_blocks(path, is_item=True)
        elif kind == "image" or not skip_text:
            yield path
    except (OSError, ValueError) as error:
        cause = error.__cause__  # without the file's name, which the failure has already
        yield Failure(path, cause if isinstance(cause, Exception) else error)


def _folder_parts(folder: str, ancestors: frozenset[str]) -> Iterator[Part]:
    """Depth first and sorted by name, as `sorted(Path.rglob("*"))`, following links."""
    real = os.path.realpath(folder)
    if real in ancestors:
        return
    try:
        names = os.listdir(folder)
    except OSError as error:
        yield Failure(folder, error)
        return
    names.sort()
    for name in names:
        path = os.path.join(folder, name)
        if os.path.isdir(path):
            if not name.startswith("."):
                yield from _folder_parts(path, ancestors | {real})
        elif name.startswith("._") or name.lower().endswith(_OTHER_SUFFIXES):
            continue
        elif os.path.isfile(path) or not os.path.exists(path):  # a dead link, but not a pipe
            yield from _file_parts(path, skip_text=True)
