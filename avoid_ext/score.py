"""Scores images with a saved model, a CSV row each. The exit status is 1 if any is unreadable."""

import sys
from collections import deque
from itertools import chain
from pathlib import Path

from .command import DATA_HELP, Parser, check_outputs, load, run
from .methods import DEFAULT_METHOD, METHODS


def main() -> int:
    parser = Parser("score", __doc__)
    parser.add_argument("model", metavar="FILE", help="a model that train has saved")
    parser.add_argument("data", metavar="DATA", help=DATA_HELP)
    parser.add_argument("-o", "--output", type=Path, metavar="FILE.csv", help="default: stdout")
    parser.add_argument(
        "--method", choices=METHODS, default=DEFAULT_METHOD, help="default: %(default)s"
    )
    parser.add_decision_flags()
    parser.add_running_flags()
    options = parser.parse_args()
    check_outputs([options.output, options.report], [options.model, options.data])

    from .data import Share, named_or_path, read_batches
    from .report.rows import write_rows
    from .report.tally import Tally
    from .team import launched

    with launched(options.device) as (team, options.device):
        detector = load(options)
        tally = Tally(detector.calibration, options.method, options.alpha)
        images = named_or_path(options.data, train=False)
        share = Share(team.rank, team.size)
        batches = read_batches(images, detector.preprocessing, strict=False, share=share)
        scored = team.in_turn(
            (batch, detector.score_samples(batch.pixels, options.method)) for batch in batches
        )
        if team.leads:
            write_rows(options.output, scored, tally)
        deque(chain(scored, batches), maxlen=0)
        if len(set(team.gather(share.listing()))) > 1:
            raise ValueError(
                f"the processes found different files in {options.data}, so rows are missing or "
                "repeated; score it again when it has stopped changing"
            )
    if not team.leads:
        return 0

    print(*tally.lines(), sep="\n", file=sys.stdout if options.output else sys.stderr)
    if options.report:
        from .report.page import write_score_report

        write_score_report(options.report, detector, options.data, tally)
    return int(tally.unreadable > 0)


if __name__ == "__main__":
    run(main)
