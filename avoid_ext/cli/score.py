"""Scores images with a saved model, a CSV row each. The exit status is 1 if any is unreadable."""

import sys
from collections import deque
from functools import partial
from itertools import chain
from pathlib import Path

from ..runtime.options import DEFAULT_METHOD, METHODS
from .command import DATA_HELP, Parser, check_outputs, load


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

    from ..data import Shard, named_or_path, read_batches
    from ..report.rows import write_rows
    from ..report.tally import Tally
    from ..runtime.process_group import launched

    with launched(options.device) as (processes, options.device):
        detector = load(options)
        explain = bool(options.report)
        detect = partial(
            detector.detect, alpha=options.alpha, method=options.method, explain=explain
        )
        tally = Tally(detect([]))
        images = named_or_path(options.data, train=False)
        shard = Shard(processes.rank, processes.size)
        batches = read_batches(images, detector.preprocessing, strict=False, shard=shard)
        scored = processes.in_turn((batch, detect(batch)) for batch in batches)
        if processes.is_rank_zero:
            write_rows(options.output, scored, tally)
        deque(chain(scored, batches), maxlen=0)
        if len(set(processes.gather(shard.listing()))) > 1:
            raise ValueError(
                f"the processes found different files in {options.data}, so rows are missing or "
                "repeated; score it again when it has stopped changing"
            )
    if not processes.is_rank_zero:
        return 0

    print(*tally.lines(), sep="\n", file=sys.stdout if options.output else sys.stderr)
    if options.report:
        from ..report.page import write_score_report

        write_score_report(options.report, detector, options.data, tally)
    return int(tally.unreadable > 0)
