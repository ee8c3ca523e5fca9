"""Fits a detector to normal images, and saves it."""

import argparse
from pathlib import Path

from ..report.text import printable
from .command import DATA_HELP, Parser, fit
from .outputs import backbone_files, check_outputs

EXAMPLE = ["{} parts/good -o parts.safetensors --minutes 2"]


def parse(parser: Parser) -> argparse.Namespace:
    parser.add_argument("data", metavar="DATA", help=f"normal images: {DATA_HELP}")
    parser.add_argument(
        "-o", "--output", type=Path, required=True, metavar="FILE", help="the model"
    )
    parser.add_argument("--resume", action="store_true", help="continue from FILE.checkpoint")
    parser.add_argument(
        "--with-backbone", action="store_true", help="save its weights too, for use with no network"
    )
    parser.add_running_flags()
    parser.add_fit_flags()
    return parser.parsed()


def main(options: argparse.Namespace) -> int:
    checkpoint = Path(f"{options.output}.checkpoint")
    inputs = [options.data, options.calibration, options.groups, options.region]
    check_outputs([options.output, checkpoint], [*inputs, *backbone_files(options.backbone)])
    if options.resume and not checkpoint.exists():
        raise ValueError(f"there is no {checkpoint} to resume from")
    if checkpoint.exists() and not options.resume:
        raise ValueError(f"{checkpoint} holds an unfinished run; add --resume, or delete it")

    from ..runtime.process_group import launched

    try:
        with launched(options.device) as (processes, options.device):
            detector = fit(options, options.data, checkpoint, distributed=processes.size > 1)
        if not processes.is_rank_zero:
            return 0
        detector.save(options.output, with_backbone=options.with_backbone)
    except (KeyboardInterrupt, OSError) as error:
        if checkpoint.exists():
            error.add_note("repeat the command with --resume to continue")
        raise
    checkpoint.unlink(missing_ok=True)
    for line in [*detector.summary.lines(), f"Saved to {options.output}"]:
        print(printable(line))
    return 0
