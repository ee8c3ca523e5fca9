"""Every input is a stream of parts: arrays of images, files yet to decode, and failures."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from typing import NamedTuple, TypeAlias, TypeVar

import torch

from .records import Array
from .views import Size

LOOK_AHEAD = 4  # files in flight for each thread
SMALL_FILE = 4096  # bytes; its time goes into Python, where threads only get in each other's way
NAMED_FAILURES = 10  # in one error; the rest are counted

Result = TypeVar("Result")


class Block(NamedTuple):
    names: Sequence[str]
    values: Array  # [n, 1 or 3, H, W]
    resized_from: Size | None = None

    @property
    def size(self) -> Size:
        """The images' own."""
        return self.resized_from or self.values.shape[2:]


class Failure(NamedTuple):
    name: str
    error: Exception

    @property
    def reason(self) -> str:
        """The cause, on one line."""
        text = getattr(self.error, "strerror", None) or str(self.error)
        return " ".join(text.split()) or type(self.error).__name__

    def __str__(self) -> str:
        name = self.name if self.name.isprintable() else repr(self.name)
        return f"{'image ' * name.isdigit()}{name}: {self.reason}"


Part: TypeAlias = Block | Failure | str  # a string is the path of an image file


def unreadable(failures: Sequence[Failure]) -> Exception:
    """The exception that names the failures."""
    message = "; ".join(str(failure) for failure in failures[:NAMED_FAILURES])
    if len(failures) > NAMED_FAILURES:
        message += f"; and {len(failures) - NAMED_FAILURES} more"
    if len(failures) > 1:
        message = f"{len(failures)} images: {message}"
    missing = all(isinstance(failure.error, FileNotFoundError) for failure in failures)
    error = (FileNotFoundError if missing else ValueError)(f"cannot read {message}")
    error.__cause__ = failures[0].error
    return error


def load(part: Part) -> Block | Failure:
    """Decode a file; other parts are returned as they are."""
    if not isinstance(part, str):
        return part
    from .decoding import decode_file

    try:
        return Block([part], decode_file(part))
    except Exception as error:  # damaged files make decoders raise almost anything
        return Failure(part, error.with_traceback(None))  # whose frames would hold the pixels


def converted(parts: Iterable[Part], change: Callable[[Array], Array]) -> Iterator[Block | Failure]:
    """Load the parts and apply `change` to their pixels, in order."""
    for results in map_parts(lambda part: _change(load(part), change), parts):
        yield from results


def _change(part: Block | Failure, change: Callable[[Array], Array]) -> list[Block | Failure]:
    if isinstance(part, Failure):
        return [part]
    names, values, _ = part
    try:
        return [Block(names, change(values), part.size)]
    except ValueError as error:
        if len(names) == 1:
            return [Failure(names[0], error.with_traceback(None))]
    # Find the images at fault, so that their neighbours are still read.
    singles = (Block(names[at : at + 1], values[at : at + 1]) for at in range(len(names)))
    return [result for single in singles for result in _change(single, change)]


def _is_large(path: str) -> bool:
    return os.path.isfile(path) and os.path.getsize(path) > SMALL_FILE


def map_parts(work: Callable[[Part], Result], parts: Iterable[Part]) -> Iterator[Result]:
    """`map`, with files on a thread pool that starts at the second, unless they are tiny."""
    threads = torch.get_num_threads()
    pending: deque[Future[Result]] = deque()
    pool = None
    after_file = False
    with ExitStack() as stack:
        for part in parts:
            if (
                isinstance(part, str)
                and after_file
                and threads > 1
                and (pending or _is_large(part))
            ):
                if pool is None:
                    pool = ThreadPoolExecutor(threads, thread_name_prefix="image-reader")
                    stack.callback(pool.shutdown, cancel_futures=True)
                pending.append(pool.submit(work, part))
                if len(pending) >= LOOK_AHEAD * threads:
                    yield pending.popleft().result()
                continue
            # A block is never queued, since its source may reuse the memory for the next one.
            while pending:
                yield pending.popleft().result()
            yield work(part)
            after_file = isinstance(part, str)
        while pending:
            yield pending.popleft().result()
