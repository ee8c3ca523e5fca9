"""The paths that `score MODEL -` takes from standard input, each read as soon as it comes."""

import codecs
import os
import signal
import stat
import sys
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Self

from ..data import Batch, Input, Preprocessing, read_batches
from ..data.listing import LIST_SUFFIXES
from ..data.parts import Failure


class PathStream(ExitStack):
    """Within it, Ctrl-C and SIGTERM end the input once the present path has been answered.

    That is how a watcher is usually stopped, so its outputs have to be finished. A second signal
    interrupts at once.
    """

    interrupted = _waiting = False

    def __enter__(self) -> Self:
        if sys.stdin is None:
            raise ValueError("standard input is closed")
        for number in (signal.SIGINT, signal.SIGTERM):
            if signal.getsignal(number) is signal.default_int_handler:
                self.callback(signal.signal, number, signal.signal(number, self._interrupt))
        return self

    def batches(self, shape: Preprocessing, frame_step: int, masks: Path | None) -> Iterator[Batch]:
        read = partial(read_batches, preprocessing=shape, strict=False)
        while line := self._line():
            # As bytes, since a name need not be in any encoding.
            if path := os.fsdecode(line.removeprefix(codecs.BOM_UTF8).rstrip(b"\r\n")):
                try:
                    _check(path, masks)
                    yield from read(Input([path], frame_step=frame_step))
                except (OSError, ValueError) as error:
                    yield from read([Failure(path, error)])

    def _line(self) -> bytes:
        try:
            self._waiting = True
            line = b"" if self.interrupted else sys.stdin.buffer.readline()
            self._waiting = False
        except KeyboardInterrupt:
            return b""
        return line

    def _interrupt(self, *_: object) -> None:
        at_once, self.interrupted = self._waiting or self.interrupted, True
        if at_once:
            raise KeyboardInterrupt


def _check(path: str, masks: Path | None) -> None:
    """A line names one file. A folder's files get lines of their own, and a pipe would block."""
    if not stat.S_ISREG(os.stat(path).st_mode) or path.lower().endswith(LIST_SUFFIXES):
        raise ValueError("not a file of images")
    if masks and Path(path).resolve().is_relative_to(masks.resolve()):
        raise ValueError("in the folder of masks")  # a watcher would report each mask's mask
