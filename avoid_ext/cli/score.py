"""Scores images with a saved model, a CSV row each. The exit status is 1 if any is unreadable."""

import argparse
import pickle
import sys
from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from itertools import chain, islice
from pathlib import Path
from tempfile import TemporaryFile
from typing import TYPE_CHECKING, Any

from ..runtime.options import DEFAULT_METHOD, METHODS
from .command import DATA_HELP, Parser, load
from .outputs import backbone_files, check_outputs, claim, refuse_inputs

if TYPE_CHECKING:
    from ..data import Batch
    from ..detection.detections import Detections
    from ..report.gallery import Gallery
    from ..report.tally import Tally


def parse() -> argparse.Namespace:
    parser = Parser("score", __doc__)
    add = parser.add_argument
    add("model", metavar="FILE", help="a model that train has saved")
    add("data", metavar="DATA", help=DATA_HELP)
    parser.add_csv_flags()
    add("--explain", action="store_true", help="add the columns reason and boxes")
    add("--masks", type=Path, metavar="FOLDER", help="write each image's mask here, as a PNG")
    add("--json", type=Path, metavar="FILE", help="write every answer and the totals here")
    add("--method", choices=METHODS, default=DEFAULT_METHOD, help="default: %(default)s")
    parser.add_decision_flags()
    add("--fdr", type=float, help="the expected share of normal images among those flagged")
    add("--threshold", type=float, help="flag the scores below this")
    parser.add_running_flags()
    return parser.parse_args()


def decided_together(
    nothing: "Detections", scored: "Iterator[tuple[Batch, Detections]]", fdr: float
) -> "tuple[Detections, Iterator[tuple[Batch, Detections]]]":
    """The threshold for an FDR depends on every score, so the batches wait in a temporary file."""
    import numpy as np

    from ..calibration.thresholds import Rule

    file, scores = TemporaryFile(), [nothing.scores]  # noqa: SIM115
    for batch, found in scored:
        pickle.dump((batch, found), file)
        scores.append(found.scores)
    whole = replace(nothing, scores=np.concatenate(scores)).decided(Rule(fdr=fdr))

    def replay() -> "Iterator[tuple[Batch, Detections]]":
        with file:
            file.seek(0)
            for batch, found in (pickle.load(file) for _ in scores[1:]):
                yield batch, found.decided(Rule(threshold=whole.threshold))

    return replace(nothing, threshold=whole.threshold, alpha=whole.alpha), replay()


def write(
    options: argparse.Namespace,
    scored: "Iterator[tuple[Batch, Detections]]",
    tally: "Tally",
    gallery: "Gallery",
) -> None:
    from ..report.records import json_records
    from ..report.rows import COLUMNS, EXPLAINED, csv_rows
    from ..runtime.progress import progress_bar

    first = list(islice(scored, 1))  # a bad input must fail before any output is begun
    outputs: list[Any] = [tally, gallery] if options.report else [tally]
    if options.masks:
        from ..report.masks import MaskWriter

        outputs.append(MaskWriter(options.masks, options.data))
        claim(options.masks / "masks")
    with ExitStack() as stack:
        if options.json:
            outputs.append(stack.enter_context(json_records(options.json, tally.totals)))
        rows = stack.enter_context(
            csv_rows(options.output, COLUMNS + EXPLAINED * options.explain, excel=options.excel)
        )
        bar = stack.enter_context(progress_bar(hide=rows.on_screen))
        task = bar.add_task("Scoring", total=None)
        for batch, found in chain(first, scored):
            for output in (rows, *outputs):
                output.add(batch, found)
            bar.update(task, description=f"Scored {tally.scored:,}")


def main() -> int:
    options = parse()
    outputs = [options.output, options.report, options.json]
    check_outputs(outputs, [options.model, options.data])

    from ..data import Input, Shard, named_or_path, read_batches
    from ..report.gallery import Gallery
    from ..report.tally import Tally
    from ..runtime.process_group import launched

    with launched(options.device) as (processes, options.device):
        detector = load(options)
        refuse_inputs(outputs, backbone_files(detector.backbone))
        explain = bool(options.explain or options.report or options.masks or options.json)
        detect = partial(detector.detect, method=options.method, explain=explain)
        nothing = detect([], options.alpha, fdr=options.fdr, threshold=options.threshold)
        detect = partial(detect, threshold=nothing.threshold)
        images = Input(named_or_path(options.data, train=False), frame_step=options.frame_step)
        shard = Shard(processes.rank, processes.size)
        batches = read_batches(images, detector.preprocessing, strict=False, shard=shard)
        scored = processes.in_turn((batch, detect(batch)) for batch in batches)
        if processes.is_rank_zero:
            if options.fdr:
                nothing, scored = decided_together(nothing, scored, options.fdr)
            tally, gallery = Tally(nothing), Gallery()
            write(options, scored, tally, gallery)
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

        write_score_report(options.report, detector, options.data, tally, gallery)
    return int(tally.unreadable > 0)
