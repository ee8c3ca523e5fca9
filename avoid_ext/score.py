"""Scores images with a saved model, a CSV row each. The exit status is 1 if any is unreadable."""

import sys
from contextlib import nullcontext
from itertools import chain, islice
from pathlib import Path

from .command import DATA_HELP, Parser, check_outputs, run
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
    parser.add_device()
    options = parser.parse_args()
    check_outputs([options.output, options.report], [options.model, options.data])

    from .data import named_or_path, read_batches
    from .detector import Detector
    from .report.rows import RowWriter
    from .report.tally import Tally
    from .training.progress import progress_bar

    detector = Detector.load(options.model, device=options.device)
    tally = Tally(detector.calibration, options.method, options.alpha)
    images = named_or_path(options.data, train=False)
    batches = read_batches(images, detector.preprocessing, strict=False)
    first = list(islice(batches, 1))  # a bad input must fail before an earlier CSV is emptied

    output = options.output and options.output.open("w", encoding="utf-8", newline="")
    with output or nullcontext(sys.stdout) as file, progress_bar(hide=file.isatty()) as bar:
        rows = RowWriter(file)
        task = bar.add_task("Scoring", total=None)
        for batch in chain(first, batches):
            scores = detector.score_samples(batch.pixels, method=options.method)
            p_values = detector.calibration.p_values(options.method, scores)
            rows.write(batch, scores, p_values, options.alpha)
            tally.add(batch, scores)
            bar.update(task, description=f"Scored {tally.scored:,}")

    print(*tally.lines(), sep="\n", file=sys.stdout if options.output else sys.stderr)
    if options.report:
        from .report.page import write_score_report

        write_score_report(options.report, detector, options.data, tally)
    return int(tally.unreadable > 0)


if __name__ == "__main__":
    run(main)
