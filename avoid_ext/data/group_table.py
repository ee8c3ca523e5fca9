"""A file that gives each image's group: a table of names and groups, or one label a line."""

import csv
import io
import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

from ..runtime.files import StrPath

DELIMITERS = "\t;,"
GROUP_TITLE = re.compile(r"group|patient|subject|person|batch|\blot|session|scene", re.IGNORECASE)
Rows = list[list[str]]


def read_labels(path: StrPath, names: Sequence[str]) -> tuple[list[str], bool]:
    """A label for each name, and True; or a list's lines as they stand, and False."""
    try:
        text = Path(path).read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise ValueError(f"{path} is not UTF-8 text; save it as CSV UTF-8") from error
    wanted = [_parts(name) for name in names]
    tables = [rows for delimiter in DELIMITERS if len((rows := _rows(text, delimiter))[0]) > 1]
    candidates = [
        (rows, column, _matches(rows, column, wanted))
        for rows in tables
        for column in range(len(rows[0]))
    ]
    if candidates:
        rows, column, matches = max(candidates, key=lambda found: _quality(*found))
        if any(matches):
            return _labels(path, rows, column, names, matches), True
    lines = [line.strip() for line in text.splitlines() if line.strip()]
    if len(lines) > 1 and len(set(lines)) == len(lines):
        raise ValueError(
            f"no column of {path} holds the images' names, such as {names[0]}, and as a list of "
            "labels it puts no two images together"
        )
    titled = len(lines) == len(names) + 1 and lines.count(lines[0]) == 1
    return lines[1:] if titled and GROUP_TITLE.search(lines[0]) else lines, False


def _rows(text: str, delimiter: str) -> Rows:
    """The rows with anything in them, all as long as the longest."""
    try:
        reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
        rows = [cells for row in reader if any(cells := [cell.strip() for cell in row])] or [[]]
    except csv.Error:
        return [[]]
    width = max(map(len, rows))
    return [row + [""] * (width - len(row)) for row in rows]


def _parts(name: str) -> list[str]:
    """A path's parts from the last to the first, however Windows or macOS spelled it."""
    plain = unicodedata.normalize("NFC", name).replace("\\", "/")
    return list(reversed(PurePosixPath(plain).parts)) or [""]


def _label(cell: str) -> str:
    """Two spellings of one patient would leak between the splits, where one group does no harm."""
    return unicodedata.normalize("NFKC", cell).casefold()


def _matches(rows: Rows, column: int, wanted: list[list[str]]) -> list[list[int]]:
    """For each image, the rows whose name ends most like its own. A name may lack its suffix."""
    by_name = defaultdict(list)
    for index, row in enumerate(rows):
        name, *folders = _parts(row[column])
        for depth in range(len(folders) + 1):
            by_name[(name.casefold(), *folders[:depth])].append(index)
    found = []
    for name, *folders in wanted:
        spellings = name.casefold(), PurePosixPath(name).stem.casefold()
        keys = ((x, *folders[:depth]) for x in spellings for depth in range(len(folders), -1, -1))
        found.append(next((by_name[key] for key in keys if key in by_name), []))
    return found


def _quality(rows: Rows, column: int, matches: list[list[int]]) -> tuple[int, int, int]:
    """Row numbers may look like names too, so a column of longer cells wins a tie."""
    unique = sum(len(found) == 1 for found in matches)
    return sum(map(bool, matches)), unique, sum(len(row[column]) for row in rows)


def _labels(
    path: StrPath, rows: Rows, column: int, names: Sequence[str], matches: list[list[int]]
) -> list[str]:
    if missing := [name for name, found in zip(names, matches, strict=True) if not found]:
        raise ValueError(f"{path} has no row for {len(missing):,} images, such as {missing[0]}")
    used = sorted({index for found in matches for index in found})
    others = [at for at in range(len(rows[0])) if at != column and any(rows[x][at] for x in used)]
    if len(others) > 1:
        titles = rows[: used[0]]
        others = [
            at
            for at in others
            if any(GROUP_TITLE.search(row[at]) for row in titles[:2] + titles[-1:])
        ]
    if len(others) != 1:
        raise ValueError(
            f"cannot tell which column of {path} holds the groups; keep only that one and the "
            "names, or let it alone have the title 'group'"
        )
    labels = []
    for name, found in zip(names, matches, strict=True):
        if len(given := {_label(rows[index][others[0]]) for index in found}) > 1 or "" in given:
            raise ValueError(f"{path} must give {name} one group, and gives {sorted(given)}")
        labels.append(given.pop())
    return labels
