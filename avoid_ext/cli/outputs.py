"""Finds out before any work whether a command may write its outputs, and keeps them for it."""

import fcntl
import os
import warnings
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

Paths = Iterable[str | Path | None]
claims = ExitStack()  # `main.execute` releases them


def check_outputs(outputs: Iterable[Path | None], inputs: Paths) -> None:
    """Claims each output until the command ends."""
    refuse_inputs(outputs := list(outputs), inputs)
    for output in filter(None, outputs):
        if output.is_dir():
            raise ValueError(f"cannot write {output}: it is a folder")
        if output.is_file() or not output.exists():  # and not a pipe or a device
            claim(output)


def refuse_inputs(outputs: Iterable[Path | None], inputs: Paths) -> None:
    """Refuses an output that is an input, or one of the images of one, under whatever name."""
    named = [os.fspath(path) for path in inputs if path]
    taken = set(map(os.path.realpath, named))
    for output in filter(None, outputs):
        if os.path.realpath(output) in taken or _is_among(output, named):
            raise ValueError(f"cannot write {output}: this command uses that file already")
        taken.add(os.path.realpath(output))


def backbone_files(backbone: str | os.PathLike[str] | None) -> list[Path]:
    """Those of one that is given as a folder."""
    if not (backbone and os.path.isdir(backbone)):
        return []
    from ..models.pretrained import files_in

    return files_in(Path(backbone))


def claim(output: Path) -> None:
    """Two runs on one output would both succeed, and one's result would be lost."""
    try:
        if output.is_file():
            os.close(os.open(output, os.O_WRONLY))
        if os.environ.get("RANK", "0") == "0":  # under torchrun, rank 0 alone writes
            claims.enter_context(_locked(Path(os.path.realpath(output))))
    except BlockingIOError as error:
        raise ValueError(f"cannot write {output}: another run is writing it") from error
    except OSError as error:
        raise ValueError(f"cannot write {output}: {error.strerror}") from error


@contextmanager
def _locked(output: Path) -> Iterator[None]:
    """The lock is on a file beside it, since writing replaces the output itself."""
    lock = output.with_name(f".{output.name[-60:]}.lock")
    with lock.open("ab", buffering=0) as file:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        if not (lock.exists() and os.path.samestat(lock.stat(), os.fstat(file.fileno()))):
            raise BlockingIOError  # its holder removed it just now
        try:
            file.write(b"\0")  # a full disk shows here
            yield
        finally:
            lock.unlink(missing_ok=True)


def _is_among(output: Path, inputs: list[str]) -> bool:
    if not output.is_file():
        return False
    from ..data.parts import Failure
    from ..data.paths import files_of

    own = output.stat()
    for path in inputs:
        # The reader will report what there is to report.
        with suppress(OSError, ValueError), warnings.catch_warnings(action="ignore"):
            for file in [(path, True), *files_of(path)]:
                if (
                    not isinstance(file, Failure)
                    and os.path.exists(file[0])
                    and os.path.samestat(own, os.stat(file[0]))
                ):
                    return True
    return False
