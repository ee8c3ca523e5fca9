"""Decodes and converts a stream of parts, in order, with files on several threads."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from typing import TypeVar

from ..runtime.threads import own_threads, thread_count, use_one_thread
from .parts import Block, Encoded, Failure, Part
from .records import Array, Preprocessing

LOOK_AHEAD = 4  # files in flight for each thread
SMALL_FILE = 4096  # bytes; its time goes into Python, where threads only get in each other's way

Result = TypeVar("Result")
Change = Callable[[Block, Preprocessing], Array]


def load(part: Part, preprocessing: Preprocessing | None = None) -> Block | Failure:
    """Decode a file, perhaps at a reduced size; other parts are returned as they are."""
    if not isinstance(part, Encoded):
        return part
    from .readers.stills import decode

    try:
        return decode(part, preprocessing)
    except Exception as error:  # damaged files make decoders raise almost anything
        return Failure(part.name, error.with_traceback(None))  # whose frames would hold the pixels


def converted(
    parts: Iterable[Part], change: Change, preprocessing: Preprocessing
) -> Iterator[Block | Failure]:
    """Load the parts and apply `change` to their pixels, in order."""

    def work(part: Part) -> list[Block | Failure]:
        with own_threads():
            return _change(load(part, preprocessing), change, preprocessing)

    for results in map_parts(work, parts):
        yield from results


def _change(
    part: Block | Failure, change: Change, preprocessing: Preprocessing
) -> list[Block | Failure]:
    if isinstance(part, Failure):
        return [part]
    try:
        return [part._replace(values=change(part, preprocessing), resized_from=part.size)]
    except (ValueError, MemoryError) as error:
        if len(part.names) == 1:
            return [Failure(part.names[0], error.with_traceback(None))]
    # Find the images at fault, so that their neighbours are still read.
    singles = (part.rows(slice(at, at + 1)) for at in range(len(part.names)))
    return [result for single in singles for result in _change(single, change, preprocessing)]


def _is_large(file: Encoded) -> bool:
    if file.content is not None:
        return len(file.content) > SMALL_FILE
    return os.path.isfile(file.name) and os.path.getsize(file.name) > SMALL_FILE


def map_parts(work: Callable[[Part], Result], parts: Iterable[Part]) -> Iterator[Result]:
    """`map`, with files on a thread pool that starts at the second, unless they are tiny."""
    threads = thread_count()
    pending: deque[Future[Result]] = deque()
    pool = None
    after_file = False
    with ExitStack() as stack:
        for part in parts:
            if (
                isinstance(part, Encoded)
                and after_file
                and threads > 1
                and (pending or _is_large(part))
            ):
                if pool is None:
                    pool = ThreadPoolExecutor(threads, "image-reader", use_one_thread)
                    stack.callback(pool.shutdown, cancel_futures=True)
                pending.append(pool.submit(work, part))
                if len(pending) >= LOOK_AHEAD * threads:
                    yield pending.popleft().result()
                continue
            # A block is never queued, since its source may reuse the memory for the next one.
            while pending:
                yield pending.popleft().result()
            yield work(part)
            after_file = isinstance(part, Encoded)
        while pending:
            yield pending.popleft().result()
