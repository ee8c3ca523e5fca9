"""What the commands share: their flags, and one line for a mistake in place of a traceback.

Nothing here imports torch until a command has parsed its arguments.
"""

import argparse
import io
import os
import re
import signal
import sys
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

from ..report.text import printable
from ..runtime.options import (
    AUTO,
    COMPRESSORS,
    DEFAULT_ALPHA,
    DEFAULT_BACKBONE,
    METHODS,
    PRECISIONS,
)
from .outputs import claims

if TYPE_CHECKING:
    from ..data import Images
    from ..detector import Detector

DATA_HELP = "a folder, a file of images, a glob pattern, a .txt list, or a torchvision data set"
FIT_FLAGS = (
    "minutes",
    "epochs",
    "calibration",
    "groups",
    "size",
    "n_id",
    "compressor",
    "deduplicate",
    "seed",
    "evidence",
    "methods",
    "resolution",
    "tolerance",
    "region",
)


class Parser(argparse.ArgumentParser):
    def __init__(self, command: str, description: str | None) -> None:
        super().__init__(f"python -m avoid_ext.{command}", description=description)

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"error: {printable(message)} (see --help)\n")

    def add_running_flags(self) -> None:
        self.add_argument(
            "--frame-step",
            type=int,
            default=1,
            metavar="N",
            help="read every Nth frame of a video or a stack",
        )
        self.add_argument("--device", help="cpu, cuda or cuda:N (default: a GPU if there is one)")
        self.add_argument(
            "--precision",
            choices=PRECISIONS,
            help="of the networks (default: float32, or what a saved model was calibrated in)",
        )
        self.add_argument(
            "--backbone",
            metavar="NAME|FOLDER",
            help=f"a pretrained network to fit with, or none (default: {DEFAULT_BACKBONE} for "
            "camera images); for a saved model, where its backbone is now",
        )

    def add_decision_flags(self) -> None:
        self.add_argument(
            "--alpha",
            type=float,
            help=f"the share of normal images that may be flagged (default: {DEFAULT_ALPHA})",
        )
        self.add_argument("--report", type=Path, metavar="FILE.html", help="write a report")

    def add_csv_flags(self) -> None:
        self.add_argument("-o", "--output", type=Path, metavar="FILE.csv", help="default: stdout")
        self.add_argument(
            "--excel", action="store_true", help="start the CSV with the mark that Excel needs"
        )

    def add_groups_flag(self, group: Any) -> None:
        group.add_argument(
            "--groups",
            metavar="folders|FILE",
            help="images to keep together: those of one folder, or a CSV file of names and groups",
        )

    def add_resolution_flag(self, group: Any) -> None:
        group.add_argument(
            "--resolution",
            type=lambda text: int(text) if text.isdigit() else text,
            default=AUTO,
            metavar="N|native",
            help="camera images are examined with about N x N pixels (default: 448)",
        )

    def add_fit_flags(self) -> None:
        group = self.add_argument_group("fitting")
        add = group.add_argument
        add("--minutes", type=float, help="the most time for a whole fit (default: 10)")
        add("--epochs", type=int, help="passes over the images; makes the fit repeatable")
        add("--calibration", metavar="DATA", help="other normal images to calibrate on")
        self.add_groups_flag(group)
        add(
            "--size",
            type=_size,
            metavar="N|HxW",
            help="of the VAE's thumbnails (default: up to 64)",
        )
        add("--n-id", "--n_id", type=int, help="DEC's reference rank (default: 5/8 of a side)")
        add("--compressor", choices=COMPRESSORS, help="DEC's measure of complexity (default: svd)")
        add(
            "--deduplicate",
            action=argparse.BooleanOptionalAction,
            default=True,
            help="keep near-copies on one side of every split (default: yes)",
        )
        add(
            "--evidence", nargs="+", metavar="KIND", help="what joint uses (default: all that suit)"
        )
        add("--methods", nargs="+", choices=METHODS, help="the scores to fit (default: all)")
        self.add_resolution_flag(group)
        add(
            "--tolerance",
            type=_tolerance,
            default=AUTO,
            metavar="none|LIST",
            help="harmless changes to camera images, such as light=0.3,shift=8,rotation=180,flips",
        )
        add("--region", metavar="IMAGE", help="a mask that is white where to look")
        add("--seed", type=int, default=0, help="default: %(default)s")


def _size(text: str) -> tuple[int, int]:
    if not (match := re.fullmatch(r"(\d+)(?:[x,](\d+))?", text)):
        raise argparse.ArgumentTypeError(f"expected a size such as 64 or 48x64, got {text!r}")
    return int(match[1]), int(match[2] or match[1])


def _tolerance(text: str) -> str | dict[str, float | None] | None:
    if text.lower() in (AUTO, "none"):
        return AUTO if text.lower() == AUTO else None
    parts = ["flips=1" if part == "flips" else part for part in re.split(r"[,\s]+", text.strip())]
    pairs = [part.partition("=")[::2] for part in parts]
    try:
        return {name: None if value == "none" else float(value) for name, value in pairs}
    except ValueError:
        example = "light=0.3,rotation=180,flips"
        raise argparse.ArgumentTypeError(
            f"expected a list such as {example}, got {text!r}"
        ) from None


def backbone_option(text: str | None) -> str | None:
    return None if text and text.lower() == "none" else text or AUTO


def groups_option(text: str | None) -> Callable[[str], str] | str | None:
    return os.path.dirname if text == "folders" else text


def fit(
    options: argparse.Namespace,
    data: "Images",
    checkpoint: Path | None = None,
    *,
    distributed: bool = False,
) -> "Detector":
    """Fits as the flags of `add_fit_flags` say. A string may name a torchvision data set."""
    from ..data import named_or_path
    from ..detector import Detector

    if options.epochs == 0:
        raise ValueError("--epochs must be 1 or more")
    detector = Detector(
        size=options.size,
        seed=options.seed,
        device=options.device,
        precision=options.precision or "auto",
        n_id=options.n_id,
        compressor=options.compressor or "svd",
        backbone=backbone_option(options.backbone),
        resolution=options.resolution,
        tolerance=options.tolerance,
        region=options.region,
        frame_step=options.frame_step,
        deduplicate=options.deduplicate,
        evidence=options.evidence,
        methods=options.methods,
    )
    return detector.fit(
        named_or_path(data, train=True) if isinstance(data, str) else data,
        minutes=options.minutes,
        epochs=options.epochs,
        calibration=options.calibration and named_or_path(options.calibration, train=False),
        groups=groups_option(options.groups),
        checkpoint=checkpoint,
        distributed=distributed,
    )


def load(options: argparse.Namespace) -> "Detector":
    from ..detector import Detector

    place = None if backbone_option(options.backbone) in (AUTO, None) else options.backbone
    return Detector.load(
        options.model,
        device=options.device,
        precision=options.precision,
        backbone=place,
        frame_step=options.frame_step,
    )


def run(main: Callable[[], int]) -> NoReturn:
    """Exits with `main`'s status, with 2 after an error, or with 130 after Ctrl-C or SIGTERM."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    warnings.formatwarning = lambda message, *_, **__: f"warning: {printable(str(message))}\n"
    sys.stdout = sys.stdout or open(os.devnull, "w")  # noqa: SIM115 (a shell may close it)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    try:
        with claims:
            status = main()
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
