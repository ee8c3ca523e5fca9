"""The CSV that `score` writes."""

import csv
from typing import TextIO

import numpy as np
from numpy.typing import NDArray

from ..conformal import Scores
from ..data import Batch
from .text import printable, spreadsheet_cell

COLUMNS = ("path", "score", "p_value", "is_ood", "error")


class RowWriter:
    """Writes each batch through to the file, so that an interrupted run keeps its rows."""

    def __init__(self, file: TextIO) -> None:
        self.file = file
        self.on_screen = file.isatty()
        file.write(",".join(COLUMNS) + "\n")
        # Text is always quoted: some spreadsheets also split at semicolons and tabs.
        self.writer = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")

    def write(
        self, batch: Batch, scores: Scores, p_values: NDArray[np.float64], alpha: float
    ) -> None:
        results = zip(scores, p_values.tolist(), strict=True)
        for place, name in enumerate(batch.names):
            path = self._text(name, "./")  # the same file, and no longer a formula
            if place in batch.errors:
                self.writer.writerow([path, "", "", "", self._text(batch.errors[place], "'")])
            else:
                score, p_value = next(results)
                self.writer.writerow([path, score, p_value, p_value <= alpha, ""])
        self.file.flush()

    def _text(self, text: str, prefix: str) -> str:
        text = text.encode(errors="backslashreplace").decode()  # a name may be in another encoding
        return spreadsheet_cell(printable(text) if self.on_screen else text, prefix)
