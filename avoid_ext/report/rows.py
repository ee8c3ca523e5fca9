"""The CSV that `score` writes."""

import csv
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any, TextIO

from ..data import Batch
from ..detection.detections import Detections
from .text import printable, spreadsheet_cell

COLUMNS = ("path", "score", "p_value", "is_ood", "error")
EXPLAINED = ("reason", "boxes")


@contextmanager
def csv_rows(path: Path | None, *, explain: bool) -> Iterator["RowWriter"]:
    """To stdout if there is no `path`."""
    with path.open("w", encoding="utf-8", newline="") if path else nullcontext(sys.stdout) as file:
        yield RowWriter(file, COLUMNS + EXPLAINED * explain)


class RowWriter:
    """Writes each batch through to the file, so that an interrupted run keeps its rows."""

    def __init__(self, file: TextIO, columns: tuple[str, ...]) -> None:
        self.file, self.columns = file, columns
        self.on_screen = file.isatty()
        file.write(",".join(columns) + "\n")
        # Text is always quoted: some spreadsheets also split at semicolons and tabs.
        self.writer = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")

    def add(self, batch: Batch, found: Detections) -> None:
        cells: list[Any] = [found.scores, found.p_values.tolist(), found.is_ood.tolist()]
        cells.append([""] * len(found))
        if EXPLAINED[0] in self.columns:
            boxes = ["; ".join(" ".join(map(str, box)) for box in some) for some in found.boxes]
            cells += [found.reasons, boxes]
        rows = zip(*cells, strict=True)
        for place, name in enumerate(batch.names):
            if place in batch.errors:
                self.write_error(name, batch.errors[place])
            else:
                self.write(name, *next(rows))
        self.file.flush()

    def write(self, name: str, *cells: Any) -> None:
        self.writer.writerow([self._text(name, "./"), *cells])  # the same file, and no formula

    def write_error(self, name: str, reason: str) -> None:
        cells = [self._text(reason, "'") if x == "error" else "" for x in self.columns[1:]]
        self.write(name, *cells)

    def _text(self, text: str, prefix: str) -> str:
        text = text.encode(errors="backslashreplace").decode()  # a name may be in another encoding
        return spreadsheet_cell(printable(text) if self.on_screen else text, prefix)
