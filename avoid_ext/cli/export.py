"""Writes a saved model as one ONNX file, which needs neither torch nor this package."""

import argparse
from pathlib import Path

from ..report.text import printable
from .command import Parser, load
from .outputs import backbone_files, check_outputs, refuse_inputs

EXAMPLE = ["{} parts.safetensors -o parts.onnx --alpha 0.05"]


def parse(parser: Parser) -> argparse.Namespace:
    parser.add_model_argument()
    parser.add_argument(
        "-o", "--output", type=Path, required=True, metavar="FILE.onnx", help="the file to write"
    )
    parser.add_rule_flags()
    parser.add_channel_order_flag(parser, "the model's")
    parser.add_network_flags()
    parser.set_defaults(frame_step=1)
    return parser.parsed()


def main(options: argparse.Namespace) -> int:
    check_outputs([options.output], [options.model])
    detector = load(options)
    refuse_inputs([options.output], backbone_files(detector.backbone))
    detector.export(options.output, options.alpha, options.method, threshold=options.threshold)
    print(printable(f"Exported to {options.output}"))
    return 0
