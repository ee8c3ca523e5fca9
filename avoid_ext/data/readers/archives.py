"""The files in a zip or tar archive, WebDataset shards included. Nothing is written to disk."""

import io
import os
import tarfile
import zipfile
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from ..listing import is_mask, is_passed_over, report_masks
from ..parts import Encoded, Failure

MOST_MEMBER_BYTES = 1 << 30
# Images hardly shrink in an archive, though blank ones that were not compressed do.
MOST_EXPANSION, ALWAYS_ALLOWED = 200, 1 << 30

Entries = Iterator[tuple[str, int, Callable[[], Any]]]  # a name, a size, and what opens the file


def members(path: str) -> Iterator[Encoded | Failure]:
    """Named "images.zip/a/b.png". A zip's come sorted by name, and a tar's in its own order."""
    room = max(ALWAYS_ALLOWED, MOST_EXPANSION * os.path.getsize(path))
    stems, masks = set[str](), list[str]()
    for inner, size, opener in _entries(path):
        if (room := room - size) < 0:
            raise ValueError(f"it expands more than {MOST_EXPANSION} times; unpack it first")
        if is_passed_over(inner):
            continue
        name = f"{path}/{inner.removeprefix('./').lstrip('/')}"
        if is_mask(inner, stems):
            masks.append(name)
            continue
        stems.add(os.path.splitext(inner)[0])
        try:
            if size > MOST_MEMBER_BYTES:
                raise ValueError(f"past the limit of {MOST_MEMBER_BYTES:,} bytes in an archive")
            with opener() as member:
                yield Encoded(name, member.read(size))
        except Exception as error:  # encrypted, damaged, or compressed by an unknown method
            yield Failure(name, error)
    report_masks(masks)


def _entries(path: str) -> Entries:
    if tarfile.is_tarfile(path):  # first, since a tar that ends in a zip passes for one
        return _tar_entries(path)
    if zipfile.is_zipfile(path):
        return _zip_entries(path)
    raise ValueError("the archive is damaged or truncated")


def _zip_entries(path: str) -> Entries:
    with zipfile.ZipFile(path) as archive:
        files = [entry for entry in archive.infolist() if not entry.is_dir()]
        for entry in sorted(files, key=lambda x: os.path.splitext(x.filename)[0].split("/")):
            yield entry.filename, entry.file_size, partial(archive.open, entry)


def _tar_entries(path: str) -> Entries:
    with tarfile.open(path) as archive:
        for entry in archive:
            if entry.isfile() or entry.islnk():
                size = entry.size if entry.isfile() else archive.getmember(entry.linkname).size
                yield entry.name, size, partial(archive.extractfile, entry)
        # tarfile takes a damaged header for the end. Compressed archives have their own checks.
        if isinstance(archive.fileobj, io.BufferedReader):
            archive.fileobj.seek(archive.offset)
            if any(archive.fileobj.read(tarfile.BLOCKSIZE)):
                raise ValueError("the rest of the archive is damaged or truncated")
