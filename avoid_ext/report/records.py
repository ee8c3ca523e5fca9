"""The JSON that `score --json` writes."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from ..data import Batch
from ..detection.detections import Detections
from ..runtime.files import atomic_file


@contextmanager
def json_records(path: Path, totals: Callable[[], dict[str, Any]]) -> Iterator["RecordWriter"]:
    """One object: the list "images", written as they come, and then the entries of `totals()`."""
    with atomic_file(path) as file:
        file.write(b'{"images": [')
        yield RecordWriter(file)
        file.write(b"\n], " + json.dumps(totals()).encode()[1:] + b"\n")


class RecordWriter:
    def __init__(self, file: BinaryIO) -> None:
        self.file, self.separator = file, b"\n"

    def add(self, batch: Batch, found: Detections) -> None:
        rows = iter(range(len(found)))
        for place, name in enumerate(batch.names):
            failed = place in batch.errors
            record = {"error": batch.errors[place]} if failed else _answers(found, next(rows))
            self.file.write(self.separator + json.dumps({"path": name, **record}).encode())
            self.separator = b",\n"


def _answers(found: Detections, row: int) -> dict[str, Any]:
    return {
        "score": float(found.scores[row]),
        "p_value": float(found.p_values[row]),
        "is_ood": bool(found.is_ood[row]),
        "reason": found.reasons[row],
        "boxes": found.boxes[row],
        "evidence": {name: float(values[row]) for name, values in found.evidence.items()},
    }
