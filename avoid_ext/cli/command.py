"""What the commands share: their flags, and fitting and loading as those say."""

import argparse
import os
import re
from collections.abc import Callable
from pathlib import Path
from textwrap import indent
from typing import TYPE_CHECKING, Any, NoReturn

from ..report.text import printable
from ..runtime.options import (
    AUTO,
    COMPRESSORS,
    DEFAULT_ALPHA,
    DEFAULT_BACKBONE,
    DEFAULT_METHOD,
    LIKELIHOODS,
    METHODS,
    PRECISIONS,
    PRIOR_TARGETS,
)
from .presets import paper_options

if TYPE_CHECKING:
    from ..data import Images
    from ..detector import Detector

DATA_HELP = "a folder, a file of images, a glob pattern, a .txt list, or a torchvision data set"
# Flags that go to `Detector` under their own names, if they are given.
DETECTOR_FLAGS = (
    *("size", "seed", "n_id", "compressor", "deduplicate", "evidence", "methods", "resolution"),
    *("region", "channel_order", "likelihood", "prior_target"),
)
FIT_FLAGS = ("minutes", "epochs", "calibration", "groups", "tolerance", *DETECTOR_FLAGS)


def version() -> str:
    from importlib import metadata

    try:
        return metadata.version("avoid_ext")
    except metadata.PackageNotFoundError:
        return "from a source tree"


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: Any, **__: Any) -> None:
        print(f"avoid_ext {version()}")
        parser.exit()


class Parser(argparse.ArgumentParser):
    def __init__(self, program: str, purpose: str, example: str, arguments: list[str]) -> None:
        super().__init__(program, description=purpose)
        self.example, self.arguments = example, arguments
        self.add_argument(
            "--version",
            action=_Version,
            nargs=0,
            default=argparse.SUPPRESS,
            help="show the version and exit",
        )

    def parsed(self) -> argparse.Namespace:
        return self.parse_args(self.arguments)

    def format_help(self) -> str:
        return f"Example:\n{indent(self.example, '  ')}\n\n{super().format_help()}"

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"error: {printable(message)} (see --help)\n")

    def add_model_argument(self, **options: Any) -> None:
        self.add_argument("model", metavar="MODEL", help="a file that train has saved", **options)

    def add_running_flags(self) -> None:
        self.add_argument(
            "--frame-step",
            type=int,
            default=1,
            metavar="N",
            help="read every Nth frame of a video or a stack",
        )
        self.add_network_flags()

    def add_device_flag(self) -> None:
        self.add_argument("--device", help="cpu, cuda or cuda:N (default: a GPU if there is one)")

    def add_network_flags(self) -> None:
        self.add_device_flag()
        self.add_argument(
            "--precision",
            choices=PRECISIONS,
            help="of the networks (default: auto, which is int8 for the default backbone where the "
            "CPU has it, and else float32; for a saved model, what it was calibrated in)",
        )
        self.add_argument(
            "--backbone",
            metavar="NAME|FOLDER",
            help=f"a pretrained network to fit with, or none (default: {DEFAULT_BACKBONE} for "
            "camera images); for a saved model, where its backbone is now",
        )

    def add_alpha_flag(self) -> None:
        self.add_argument(
            "--alpha",
            type=float,
            help=f"the share of normal images that may be flagged (default: {DEFAULT_ALPHA})",
        )

    def add_rule_flags(self) -> None:
        add = self.add_argument
        add("--method", choices=METHODS, default=DEFAULT_METHOD, help="default: %(default)s")
        self.add_alpha_flag()
        add("--threshold", type=float, help="flag the scores below this")

    def add_report_flag(self) -> None:
        self.add_argument("--report", type=Path, metavar="FILE.html", help="write a report")

    def add_channel_order_flag(self, group: Any, default: str) -> None:
        group.add_argument(
            "--channel-order",
            choices=("rgb", "bgr"),
            help=f"of the arrays that the model will be given, not of files (default: {default})",
        )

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
        self.add_channel_order_flag(group, "rgb")
        add("--likelihood", choices=LIKELIHOODS, help="of the VAE's pixels (default: logistic)")
        add(
            "--prior-target",
            choices=PRIOR_TARGETS,
            help="what of the posteriors PHP's prior is fitted to (default: samples)",
        )
        add("--preset", choices=["paper"], help="the paper's VAE, likelihood and prior")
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
    names = (*DETECTOR_FLAGS, "device", "precision", "frame_step")
    given = {name: value for name in names if (value := getattr(options, name)) is not None}
    detector = Detector(
        **given, backbone=backbone_option(options.backbone), tolerance=options.tolerance
    )
    images = named_or_path(data, train=True) if isinstance(data, str) else data
    if options.preset:
        detector.set_params(**paper_options(options, images))
    return detector.fit(
        images,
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
        channel_order=getattr(options, "channel_order", None),
        frame_step=options.frame_step,
    )
