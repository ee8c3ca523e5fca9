"""The `avoid` command: finds the subcommand, and gives one line for a mistake, not a traceback.

A subcommand is a module with `EXAMPLE`, `parse(parser)` and `main(options)`. Nothing imports torch
until the arguments have been parsed.
"""

import argparse
import io
import os
import signal
import sys
import warnings
from importlib import import_module
from typing import NoReturn

from ..report.text import printable
from .command import Parser
from .outputs import claims

COMMANDS = {
    "train": "fit a detector to normal images, and save it",
    "score": "score images with a saved model",
    "evaluate": "measure how well outliers are told from normal images",
    "calibrate": "teach a saved model new normal images, false alarms or defects",
    "audit": "find the outliers and duplicates in a folder",
    "export": "write a saved model as one ONNX file",
    "info": "say what a model file holds, or what was built",
}
EXAMPLE = """\
avoid train parts/good -o parts.safetensors
avoid score parts.safetensors parts/new -o scores.csv"""


def run(name: str | None = None) -> NoReturn:
    """Exits with the command's status, with 2 after an error, or with 130 after Ctrl-C or SIGTERM.

    Without a `name`, the first argument gives it.
    """
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    warnings.formatwarning = lambda message, *_, **__: f"warning: {printable(str(message))}\n"
    sys.stdout = sys.stdout or open(os.devnull, "w")  # noqa: SIM115 (a shell may close it)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    try:
        status = execute(name)
        sys.stdout.flush()
        sys.exit(status)
    except KeyboardInterrupt as error:
        _stop("interrupted", error, 130)
    except BrokenPipeError:  # `| head` ends a command quietly
        _flush_or_discard()
        sys.exit(128 + signal.SIGPIPE)
    except Exception as error:
        expected = isinstance(error, OSError | ValueError | ImportError) and str(error)
        _stop(f"error: {error if expected else repr(error)}", error, 2)


def execute(name: str | None) -> int:
    program, arguments = f"python -m avoid_ext.{name}", sys.argv[1:]
    if name is None:
        name, arguments = _chosen(arguments[:1]), arguments[1:]
        program = f"avoid {name}"
    command = import_module(f".{name}", __package__)
    example = "\n".join(line.format(program) for line in command.EXAMPLE)
    options = command.parse(Parser(program, command.__doc__ or "", example, arguments))

    from ..runtime.threads import own_threads

    with claims, own_threads():
        return int(command.main(options))


def _chosen(arguments: list[str]) -> str:
    description = "Given only normal images, flags images that are not like them."
    parser = Parser("avoid", description, EXAMPLE, arguments or ["--help"])
    parser.epilog = "`avoid COMMAND --help` gives a command's flags."
    commands = parser.add_subparsers(
        dest="name", metavar="COMMAND", required=True, parser_class=argparse.ArgumentParser
    )
    for name, purpose in COMMANDS.items():
        commands.add_parser(name, help=purpose)
    return str(parser.parsed().name)


def _flush_or_discard() -> None:
    """Python would try a failing stdout again as it ends, print the error, and exit with 120."""
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _stop(message: str, error: BaseException, status: int) -> NoReturn:
    _flush_or_discard()
    print(printable("; ".join([message, *getattr(error, "__notes__", [])])), file=sys.stderr)
    sys.exit(status)
