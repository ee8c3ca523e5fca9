"""The CSVs that `score` and `audit` write."""

import csv
import io
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, TextIO

from ..data import Batch
from ..detection.detections import Detections
from ..runtime.files import atomic_file
from .text import printable, spreadsheet_cell

if TYPE_CHECKING:
    from ..auditing.run import Audit

COLUMNS = ("path", "score", "p_value", "is_ood", "error")
EXPLAINED = ("reason", "boxes")
AUDITED = ("path", "score", "is_outlier", "reason", "duplicate_group", "error")


@contextmanager
def csv_rows(
    path: Path | None, columns: tuple[str, ...], *, excel: bool, live: bool = False
) -> Iterator["RowWriter"]:
    """To stdout if there is no `path`. A file that is there already is replaced only at the end,
    unless it is `live`, for someone who follows it."""
    with ExitStack() as stack:
        file: TextIO = sys.stdout
        if path:
            kept = path.is_file() and not live
            binary = stack.enter_context(atomic_file(path) if kept else path.open("wb"))
            file = io.TextIOWrapper(binary, "utf-8", newline="", write_through=True)
            stack.callback(file.detach)
        file.write("\ufeff" * excel)
        yield RowWriter(file, columns)


def write_audit_rows(path: Path | None, audit: "Audit", *, excel: bool) -> None:
    """The readable images in their order, and then the unreadable files."""
    groups = {name: at for at, group in enumerate(audit.duplicates, 1) for name in group}
    answers = audit.names, audit.scores, audit.is_outlier.tolist(), audit.reasons
    with csv_rows(path, AUDITED, excel=excel) as rows:
        for name, score, is_outlier, reason in zip(*answers, strict=True):
            rows.write(name, score, is_outlier, reason * is_outlier, groups.get(name, ""), "")
        for name, reason in audit.unreadable.items():
            rows.write_error(name, reason)


class RowWriter:
    """Writes each batch through, so that a reader of the stream gets its rows at once."""

    def __init__(self, file: TextIO, columns: tuple[str, ...]) -> None:
        self.file, self.columns = file, columns
        self.on_screen = file.isatty()
        file.write(",".join(columns) + "\n")
        file.flush()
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
