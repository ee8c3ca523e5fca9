"""The file from which interrupted training continues."""

import time
from pathlib import Path
from typing import Any

from torch import Tensor

from ..formats.tensor_file import read_tensors, write_tensors
from ..runtime.files import StrPath

SECONDS_BETWEEN_SAVES = 30.0


class Checkpoint:
    """`job` names what is being fitted, such as the images and the seed; another job is refused."""

    def __init__(self, path: StrPath, job: dict[str, str]) -> None:
        self.path = Path(path)
        self.job = job
        self.saved_at = -float("inf")
        self.found: tuple[dict[str, Tensor], dict[str, Any]] | None = None
        if self.path.exists():
            tensors, settings = read_tensors(path, "checkpoint")
            changed = [name for name in job if settings["job"].get(name) != job[name]]
            if changed:
                raise ValueError(
                    f"{path} comes from a run with other {' and '.join(changed)}; "
                    "repeat that run's arguments, or delete the file to start again"
                )
            self.found = tensors, settings["counters"]

    def due(self) -> bool:
        return time.monotonic() - self.saved_at >= SECONDS_BETWEEN_SAVES

    def save(self, tensors: dict[str, Tensor], counters: dict[str, Any]) -> None:
        write_tensors(self.path, "checkpoint", tensors, {"job": self.job, "counters": counters})
        self.saved_at = time.monotonic()
