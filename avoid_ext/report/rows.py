"""The CSV that `score` writes."""

import csv
import sys
from collections.abc import Iterator
from contextlib import nullcontext
from itertools import chain, islice
from pathlib import Path
from typing import TextIO

from ..data import Batch
from ..detection.detections import Detections
from ..runtime.progress import progress_bar
from .tally import Tally
from .text import printable, spreadsheet_cell

COLUMNS = ("path", "score", "p_value", "is_ood", "error")


def write_rows(path: Path | None, scored: Iterator[tuple[Batch, Detections]], tally: Tally) -> None:
    """To stdout if there is no `path`. The batches are added to `tally` as well."""
    first = list(islice(scored, 1))  # a bad input must fail before an earlier CSV is emptied
    output = path and path.open("w", encoding="utf-8", newline="")
    with output or nullcontext(sys.stdout) as file, progress_bar(hide=file.isatty()) as bar:
        rows = RowWriter(file)
        task = bar.add_task("Scoring", total=None)
        for batch, found in chain(first, scored):
            rows.write(batch, found)
            tally.add(batch, found)
            bar.update(task, description=f"Scored {tally.scored:,}")


class RowWriter:
    """Writes each batch through to the file, so that an interrupted run keeps its rows."""

    def __init__(self, file: TextIO) -> None:
        self.file = file
        self.on_screen = file.isatty()
        file.write(",".join(COLUMNS) + "\n")
        # Text is always quoted: some spreadsheets also split at semicolons and tabs.
        self.writer = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")

    def write(self, batch: Batch, found: Detections) -> None:
        results = zip(found.scores, found.p_values.tolist(), found.is_ood.tolist(), strict=True)
        for place, name in enumerate(batch.names):
            path = self._text(name, "./")  # the same file, and no longer a formula
            if place in batch.errors:
                self.writer.writerow([path, "", "", "", self._text(batch.errors[place], "'")])
            else:
                self.writer.writerow([path, *next(results), ""])
        self.file.flush()

    def _text(self, text: str, prefix: str) -> str:
        text = text.encode(errors="backslashreplace").decode()  # a name may be in another encoding
        return spreadsheet_cell(printable(text) if self.on_screen else text, prefix)
