"""Teaches a saved model without training it: new normal images, false alarms, or known defects."""

import argparse
from pathlib import Path

from ..report.text import printable
from .command import DATA_HELP, Parser, groups_option, load
from .outputs import backbone_files, check_outputs, refuse_inputs

EXAMPLE = [
    "{} parts.safetensors parts/today",
    "{} parts.safetensors --add false_alarms/ --defects scratched/",
]


def parse(parser: Parser) -> argparse.Namespace:
    add = parser.add_argument
    parser.add_model_argument()
    add("data", metavar="DATA", nargs="?", help=f"19 or more random normal images: {DATA_HELP}")
    add(
        "--add",
        metavar="DATA",
        nargs="*",
        help="normal images that are to pass, such as false alarms; they do not calibrate",
    )
    add("--defects", metavar="DATA", nargs="+", help="known defects, to save a threshold from")
    add("-o", "--output", type=Path, metavar="FILE", help="default: the model is replaced")
    add("--no-refit", action="store_true", help="replace the calibration, and change no score")
    parser.add_groups_flag(parser)
    parser.add_running_flags()
    options = parser.parsed()
    if options.add == []:  # calibrate FILE DATA --add
        options.add, options.data = [options.data] if options.data else [], None
    if not (options.data or options.add or options.defects):
        parser.error("give DATA to calibrate on, --add or --defects")
    return options


def main(options: argparse.Namespace) -> int:
    output = options.output or Path(options.model)
    inputs = [options.data, options.groups, *(options.add or ()), *(options.defects or ())]
    check_outputs([output], inputs)

    from ..data import named_or_path

    detector = load(options)
    refuse_inputs([output], backbone_files(detector.backbone))
    if options.data:
        images, groups = named_or_path(options.data, train=False), groups_option(options.groups)
        detector.calibrate(images, groups=groups, refit=not options.no_refit)
    if options.add:
        detector.update(options.add)
    if options.defects:
        detector.tune(options.defects)
    detector.save(output)
    for line in [*detector.summary.facts(), f"Saved to {output}"]:
        print(printable(line))
    return 0
