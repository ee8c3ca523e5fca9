"""Lists the outliers, duplicates and unreadable files in a folder with no clean set.

It moves and deletes nothing. The exit status is 1 if any file is unreadable.
"""

import argparse
import sys

from .command import DATA_HELP, Parser, backbone_option
from .outputs import backbone_files, check_outputs

EXAMPLE = ["{} scraped/ -o audit.csv --report audit.html"]


def parse(parser: Parser) -> argparse.Namespace:
    parser.add_argument("data", metavar="DATA", help=DATA_HELP)
    parser.add_csv_flags()
    parser.add_report_flag()
    parser.add_resolution_flag(parser)
    parser.add_argument("--seed", type=int, default=0, help="default: %(default)s")
    parser.add_running_flags()
    return parser.parsed()


def main(options: argparse.Namespace) -> int:
    check_outputs(
        [options.output, options.report], [options.data, *backbone_files(options.backbone)]
    )

    from ..audit import audit
    from ..data import named_or_path
    from ..report.rows import write_audit_rows

    result = audit(
        named_or_path(options.data, train=True),
        backbone=backbone_option(options.backbone),
        resolution=options.resolution,
        frame_step=options.frame_step,
        seed=options.seed,
        device=options.device,
        precision=options.precision or "auto",
    )
    write_audit_rows(options.output, result, excel=options.excel)
    print(result, file=sys.stdout if options.output else sys.stderr)
    if options.report:
        from ..report.page import write_audit_report

        write_audit_report(options.report, options.data, result)
    return int(bool(result.unreadable))
