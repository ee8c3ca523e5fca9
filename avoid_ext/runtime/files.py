"""Writing a file so that a crash or a full disk never damages the one that was there."""

import os
import uuid
from pathlib import Path

StrPath = str | os.PathLike[str]


def write_atomically(path: StrPath, content: bytes) -> None:
    """Writes beside `path`, waits for the disk, and only then renames."""
    if os.path.exists(path) and not os.path.isfile(path):  # a pipe or a device must stay one
        Path(path).write_bytes(content)
        return
    target = Path(path).resolve()
    partial = target.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with partial.open("xb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        if target.exists():
            partial.chmod(target.stat().st_mode)
        partial.replace(target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(path)) from error
    finally:
        partial.unlink(missing_ok=True)
