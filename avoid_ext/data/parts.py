"""Every input is a stream of parts: arrays of images, files yet to decode, and failures."""

import io
from collections.abc import Hashable, Sequence
from typing import BinaryIO, NamedTuple, TypeAlias

from .records import Array
from .views import Size

NAMED_FAILURES = 10  # in one error; the rest are counted


class Origin(NamedTuple):
    """What ties an image to others. It lasts for one fit, and is never written anywhere."""

    clip: str | None = None  # the file that it is a frame of
    patient: Hashable | None = None


class Block(NamedTuple):
    names: Sequence[str]
    values: Array  # [n, 1 or 3, H, W]
    resized_from: Size | None = None
    from_file: bool = False  # then signed and float values are measurements, and take the window
    origin: Origin | None = None

    @property
    def size(self) -> Size:
        """The images' own."""
        return self.resized_from or self.values.shape[2:]

    def rows(self, rows: slice) -> "Block":
        return self._replace(names=self.names[rows], values=self.values[rows])


class Encoded(NamedTuple):
    """A file that holds one image: at the path `name`, unless `content` is given."""

    name: str
    content: bytes | None = None

    def open(self) -> BinaryIO:
        return open(self.name, "rb") if self.content is None else io.BytesIO(self.content)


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


Part: TypeAlias = Block | Failure | Encoded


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


def names_of(part: Part) -> Sequence[str]:
    return part.names if isinstance(part, Block) else [part.name]
