"""The results of `evaluate` in the terminal."""

from rich import box
from rich.console import Console
from rich.table import Column, Table

from .evaluation import Evaluation
from .text import printable


def print_evaluation(evaluation: Evaluation) -> None:
    header, rows = evaluation.table()
    columns = [
        Column(name, justify="right" if index > 1 else "left", overflow="fold")
        for index, name in enumerate(header)
    ]
    table = Table(*columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for row in rows:
        table.add_row(*map(printable, row), end_section=row[1] == rows[-1][1])
    console = Console(markup=False, emoji=False, highlight=False)
    if not console.is_terminal:
        console.width = 10_000  # a file or a pipe gets each row on one line
    console.print(table)
    console.print(f"\n{evaluation.caption()}")
