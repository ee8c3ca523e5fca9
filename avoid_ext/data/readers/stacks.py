"""Files that may hold many frames: TIFF, DICOM and video."""

from collections.abc import Iterator
from importlib import import_module
from typing import Any

from ..parts import Block, Encoded, Origin
from .signatures import Family

FAMILIES = ("tiff", "dicom", "video")


def is_stack(file: Encoded, family: Family) -> bool:
    with file.open() as stream:
        return family == "video" or _reader(family).count(file.name, stream) > 1


def frames_of(file: Encoded, family: Family, step: int, *, stack: bool = False) -> Iterator[Block]:
    """One at a time. Those of a `stack` are named by their place in it, as in "clip.mp4[17]"."""
    with file.open() as stream:
        for place, (values, patient) in enumerate(_reader(family).frames(stream, step)):
            name = f"{file.name}[{place * step}]" if stack else file.name
            origin = Origin(file.name if stack else None, patient)
            yield Block([name], values, from_file=True, origin=origin if any(origin) else None)


def _reader(family: Family) -> Any:
    return import_module(f".{family}", __package__)
