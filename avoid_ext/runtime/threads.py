"""How the package uses several cores without crawling on a busy machine or hanging after a fork.

Torch's threads meet at a barrier after every op, which does both. So inside our calls torch runs on
one thread. The kernels and `spread` share their work through a pool that waits for no idle thread,
and their results do not depend on its size. Only others' networks may get torch's threads back.
"""

import multiprocessing
import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any, TypeVar

import torch

from avoid_kernels import has_cpu_kernel, library

Item = TypeVar("Item")
Result = TypeVar("Result")

CALM_SHARE = 0.85  # of the time that the calling thread must get to run
PROBE_SECONDS, JUDGED_SECONDS, VERDICT_SECONDS = 0.01, 0.05, 1.0


def thread_count() -> int:
    """Torch's setting for this thread, within a container's CPU quota."""
    if count := library.pool_threads():
        return count
    return count if (count := torch.get_num_threads()) == 1 else min(count, _cores())


@cache
def _cores() -> int:
    from joblib import cpu_count

    return int(cpu_count())


class own_threads:
    """Within it, this thread uses the pool. A class, since a generator costs a microsecond more."""

    def __init__(self, count: int | None = None) -> None:
        self.count = count

    def __enter__(self) -> None:
        needless = torch.compiler.is_compiling() or (library.pool_threads() and not self.count)
        self.before = (
            None if needless else library.exchange_threads(self.count or thread_count(), 1, 1)
        )

    def __exit__(self, *_: object) -> None:
        if self.before:
            library.exchange_threads(*self.before)


def use_one_thread() -> None:
    """For a worker thread of our own."""
    library.exchange_threads(1, 1, 1)


def spread(
    function: Callable[[Item], Result],
    items: Sequence[Item],
    beside: torch.Tensor,
    *,
    every: bool = False,
) -> list[Result]:
    """`map` without gradients, an item to a thread if the work is on the CPU as `beside` is.

    Items that would leave most threads idle at the end run one by one, and their kernels share them
    out. With `every` they never do, which suits work that is mostly torch's own.
    """
    if len(items) < 2 or torch.compiler.is_compiling() or not has_cpu_kernel(beside):
        return [function(item) for item in items]
    threads, results = max(1, library.pool_threads()), list[Any]([None] * len(items))
    rest = len(items) % threads
    shared = len(items) - (0 if every or 2 * rest > threads else rest)
    inference = torch.is_inference_mode_enabled()

    def work(index: int) -> None:
        with torch.inference_mode(inference), torch.no_grad():
            results[index] = function(items[index])

    if threads > 1:
        library.call_each(shared, work)
    for index in range(shared if threads > 1 else 0, len(items)):
        work(index)
    return results


class _Load:
    """Whether torch's threads get the cores to themselves, as the calling thread's clocks tell."""

    def __init__(self) -> None:
        child = multiprocessing.parent_process() is not None
        self.forked = child and multiprocessing.get_start_method() == "fork"
        self.calm, self.until, self.wall, self.running = False, 0.0, 0.0, 0.0

    def is_calm(self, threads: int) -> bool:
        if not (self.forked or self.calm) and time.monotonic() > self.until:
            values = torch.ones(threads << 15, device="cpu")  # the least that all threads share
            with self.watching(threads, PROBE_SECONDS):
                end = time.monotonic() + PROBE_SECONDS
                while time.monotonic() < end:
                    values.abs_()
        return self.calm and not self.forked

    @contextmanager
    def watching(self, threads: int, least: float = JUDGED_SECONDS) -> Iterator[None]:
        before = library.exchange_threads(0, threads, threads)
        wall, running = time.monotonic(), time.thread_time()
        try:
            yield
        finally:
            library.exchange_threads(*before)
            self.wall += time.monotonic() - wall
            self.running += time.thread_time() - running
            if self.wall >= least:
                self.calm = self.running > CALM_SHARE * self.wall
                self.until, self.wall, self.running = time.monotonic() + VERDICT_SECONDS, 0.0, 0.0


_load = _Load()
os.register_at_fork(after_in_child=lambda: setattr(_load, "forked", True))


@contextmanager
def torch_threads(device: torch.device) -> Iterator[None]:
    """Gives a network that we did not write torch's threads, while the machine is quiet."""
    threads = 0 if torch.compiler.is_compiling() or device.type != "cpu" else library.pool_threads()
    if threads > 1 and _load.is_calm(threads):
        with _load.watching(threads):
            yield
    else:
        yield
