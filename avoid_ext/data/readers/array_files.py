""".npy, .npz and IDX files, read a slab at a time so that memory does not grow with the file."""

import gzip
import math
import struct
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import IO, Any, NamedTuple, cast

import numpy as np

from ..layout import Layout, as_nchw, find_layout, slab_length
from ..names import Numbered
from ..parts import Block, Failure, unreadable
from ..records import MIN_SIDE, Array

_NPY, _ZIP, _GZIP = b"\x93NUMPY", b"PK", b"\x1f\x8b"
_IDX_TYPES = {
    b"\0\0\x08": "u1",
    b"\0\0\x09": "i1",
    b"\0\0\x0b": ">i2",
    b"\0\0\x0c": ">i4",
    b"\0\0\x0d": ">f4",
    b"\0\0\x0e": ">f8",
}


class _Header(NamedTuple):
    shape: tuple[int, ...]
    fortran_order: bool
    dtype: np.dtype[Any]


def is_table(path: str) -> bool:
    """Whether the array is too small for an image, or holds one-hot labels or no pixels at all."""
    try:
        with _opened(path) as (stream, header, layout):
            if layout != "HW":
                return False
            values = _read(stream, header)
    except ValueError as error:
        return "is not images" in str(error)
    one_hot = (np.count_nonzero(values, axis=1) == 1).all() and (values.sum(1) == 1).all()
    return min(header.shape) < MIN_SIDE or bool(one_hot)


def array_file_blocks(path: str, *, is_item: bool = False) -> Iterator[Block]:
    """With `is_item` the file is one of many, and 3,H,W is one colour image, as in a list."""
    with _opened(path) as (stream, header, layout):
        if is_item and header.shape[0] == 3:
            layout = find_layout(header.shape, single=True)
        if layout[0] != "N":
            yield Block([path], as_nchw(_read(stream, header), layout))
            return
        count, step = header.shape[0], slab_length(header.shape)
        names = Numbered(path, range(count))
        # Fortran order interleaves the images, so they cannot be read one after another.
        whole = _whole(path, stream, header) if header.fortran_order else None
        for start in range(0, count, step):
            shape = (min(step, count - start), *header.shape[1:])
            if whole is None:
                values = _read(stream, header._replace(shape=shape))
            else:
                values = whole[start : start + step]
            yield Block(names[start : start + step], as_nchw(values, layout))
        stream.read(1)  # gzip verifies its checksum only on reading past the end


def map_npy(path: str) -> Block | None:
    """All images of a .npy file, memory-mapped; None for any other array file."""
    with _opened(path) as (stream, header, layout):
        if layout[0] != "N" or not _is_npy(path):
            return None
        values = as_nchw(_whole(path, stream, header), layout)
        return Block(Numbered(path, range(len(values))), values)


def _is_npy(path: str) -> bool:
    with open(path, "rb") as file:
        return file.read(len(_NPY)) == _NPY


def _whole(path: str, stream: IO[bytes], header: _Header) -> Array:
    return np.asarray(np.load(path, mmap_mode="r")) if _is_npy(path) else _read(stream, header)


def _read(stream: IO[bytes], header: _Header) -> Array:
    size = math.prod(header.shape) * header.dtype.itemsize
    data = stream.read(size)
    if len(data) < size:
        raise ValueError("the file is truncated")
    order: Any = "F" if header.fortran_order else "C"
    return np.frombuffer(data, header.dtype).reshape(header.shape, order=order)


@contextmanager
def _opened(path: str) -> Iterator[tuple[IO[bytes], _Header, Layout]]:
    """The stream at its first pixel. Errors in reading it come out naming the file."""
    try:
        with ExitStack() as stack:
            stream: IO[bytes] = stack.enter_context(open(path, "rb"))
            if _starts_with(stream, _ZIP):
                archive = stack.enter_context(zipfile.ZipFile(stream))
                stream = stack.enter_context(archive.open(_image_member(archive)))
            elif _starts_with(stream, _GZIP):
                stream = cast(IO[bytes], stack.enter_context(gzip.open(stream)))
            header = _npy_header(stream) if _starts_with(stream, _NPY) else _idx_header(stream)
            if header.dtype.hasobject:
                raise ValueError("it holds pickled objects, which are never loaded")
            yield stream, header, find_layout(header.shape)
    except (OSError, ValueError, EOFError, struct.error, zlib.error, zipfile.BadZipFile) as error:
        raise unreadable([Failure(path, error)]) from error


def _starts_with(stream: IO[bytes], magic: bytes) -> bool:
    head = stream.read(len(magic))
    stream.seek(0)
    return head == magic


def _npy_header(stream: IO[bytes]) -> _Header:
    if np.lib.format.read_magic(stream) == (1, 0):
        return _Header(*np.lib.format.read_array_header_1_0(stream))
    return _Header(*np.lib.format.read_array_header_2_0(stream))


def _idx_header(stream: IO[bytes]) -> _Header:
    magic = stream.read(4)
    if len(magic) < 4 or magic[:3] not in _IDX_TYPES:
        raise ValueError("not a .npy, .npz or IDX file")
    shape = struct.unpack(f">{magic[3]}I", stream.read(4 * magic[3]))
    return _Header(shape, False, np.dtype(_IDX_TYPES[magic[:3]]))


def _image_member(archive: zipfile.ZipFile) -> str:
    """The array named `images`, else the only array, else the only one of three or more axes."""
    members = [name for name in archive.namelist() if name.endswith(".npy")]
    if "images.npy" in members:
        return "images.npy"
    if len(members) == 1:
        return members[0]
    stacks = []
    for name in members:
        with archive.open(name) as stream:
            if len(_npy_header(stream).shape) >= 3:
                stacks.append(name)
    if len(stacks) != 1:
        keys = [name.removesuffix(".npy") for name in members]
        raise ValueError(f"cannot tell which of the arrays {keys} to read; name it 'images'")
    return stacks[0]
