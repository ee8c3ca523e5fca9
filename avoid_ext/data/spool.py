"""Read a stream once and replay it from a temporary file, so that it need not fit in memory."""

import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

import numpy as np

from .parts import Block, Encoded, Part

NOTHING = np.empty(0)


@contextmanager
def spooled(parts: Iterable[Part]) -> Iterator[Callable[[], Iterator[Part]]]:
    """Consume the parts, and give a function that yields them again on each call."""
    with tempfile.TemporaryFile() as file:
        index: list[Part] = []
        for part in parts:
            if isinstance(part, Block):
                np.save(file, part.values, allow_pickle=False)
                part = part._replace(values=NOTHING, resized_from=part.size)
            elif isinstance(part, Encoded) and part.content is not None:
                np.save(file, np.frombuffer(part.content, np.uint8))
                part = part._replace(content=b"")
            index.append(part)

        def replay() -> Iterator[Part]:
            file.seek(0)
            for part in index:
                if isinstance(part, Block):
                    part = part._replace(values=np.load(file))
                elif isinstance(part, Encoded) and part.content is not None:
                    part = part._replace(content=np.load(file).tobytes())
                yield part

        yield replay
