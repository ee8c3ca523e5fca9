"""The progress bar that every long job shows on stderr."""

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn


def progress_bar(*, hide: bool = False) -> Progress:
    """Silent unless stderr is a terminal or a notebook, so that logs stay clean."""
    console = Console(stderr=True)
    return Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TaskProgressColumn(),
        TimeElapsedColumn(),
        console=console,
        transient=True,
        redirect_stdout=False,
        redirect_stderr=False,
        disable=hide or not (console.is_terminal or console.is_jupyter),
    )
