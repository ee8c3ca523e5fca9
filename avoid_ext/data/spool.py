"""Read a stream once and replay it from a temporary file, so that it need not fit in memory."""

import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from .parts import Block, Part
from .views import Size


class _OnDisk(NamedTuple):
    names: Sequence[str]
    size: Size


@contextmanager
def spooled(parts: Iterable[Part]) -> Iterator[Callable[[], Iterator[Part]]]:
    """Consume the parts, and give a function that yields them again on each call."""
    with tempfile.TemporaryFile() as file:
        index: list[Part | _OnDisk] = []
        for part in parts:
            if isinstance(part, Block):
                np.save(file, part.values, allow_pickle=False)
            index.append(_OnDisk(part.names, part.size) if isinstance(part, Block) else part)

        def replay() -> Iterator[Part]:
            file.seek(0)
            for entry in index:
                if isinstance(entry, _OnDisk):
                    yield Block(entry.names, np.load(file), entry.size)
                else:
                    yield entry

        yield replay
