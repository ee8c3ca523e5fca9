"""The files in a zip or tar archive, WebDataset shards included. Nothing is written to disk."""

import os
import tarfile
import zipfile
from collections.abc import Callable, Iterator
from functools import partial
from typing import IO, Any

from ..parts import Encoded, Failure

MOST_MEMBER_BYTES = 1 << 30
# Images hardly shrink in an archive, though blank ones that were not compressed do.
MOST_EXPANSION, ALWAYS_ALLOWED = 200, 1 << 30


def members(path: str, wanted: Callable[[str], bool]) -> Iterator[Encoded | Failure]:
    """Named "images.zip/a/b.png". A zip's come sorted by name, and a tar's in its own order."""
    room = max(ALWAYS_ALLOWED, MOST_EXPANSION * os.path.getsize(path))
    for inner, size, opener in (
        _zip_entries(path)
        if zipfile.is_zipfile(path) and not tarfile.is_tarfile(path)
        else _tar_entries(path)
    ):
        if (room := room - size) < 0:
            raise ValueError(f"it expands more than {MOST_EXPANSION} times; unpack it first")
        if not wanted(inner):
            continue
        name = f"{path}/{inner.removeprefix('./').lstrip('/')}"
        try:
            if size > MOST_MEMBER_BYTES:
                raise ValueError(f"past the limit of {MOST_MEMBER_BYTES:,} bytes in an archive")
            with opener() as member:
                yield Encoded(name, member.read(size))
        except Exception as error:  # encrypted, damaged, or compressed by an unknown method
            yield Failure(name, error)


Entries = Iterator[tuple[str, int, Callable[[], IO[bytes] | Any]]]


def _zip_entries(path: str) -> Entries:
    with zipfile.ZipFile(path) as archive:
        for entry in sorted(archive.infolist(), key=lambda entry: entry.filename.split("/")):
            if not entry.is_dir():
                yield entry.filename, entry.file_size, partial(archive.open, entry)


def _tar_entries(path: str) -> Entries:
    with tarfile.open(path) as archive:
        while entry := archive.next():
            if entry.isfile() or entry.islnk():
                size = entry.size if entry.isfile() else archive.getmember(entry.linkname).size
                yield entry.name, size, partial(archive.extractfile, entry)
