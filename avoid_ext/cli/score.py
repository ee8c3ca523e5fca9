"""Scores images with a saved model, a CSV row each. The exit status is 1 if any is unreadable."""

import argparse
import os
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

from .command import DATA_HELP, Parser, load
from .outputs import backbone_files, check_outputs, claim, refuse_inputs

if TYPE_CHECKING:
    from ..data import Batch
    from ..detection.detections import Detections
    from ..report.gallery import Gallery
    from ..report.tally import Tally
    from .stream import PathStream

STDIN = "-"
EXAMPLE = [
    "{} parts.safetensors parts/new -o scores.csv",
    "find inbox -name '*.png' | {} parts.safetensors -",
]


def parse(parser: Parser) -> argparse.Namespace:
    add = parser.add_argument
    parser.add_model_argument()
    add("data", metavar="DATA", help=f"{DATA_HELP}; - answers each path on standard input")
    parser.add_csv_flags()
    add("--explain", action="store_true", help="add the columns reason and boxes")
    add("--masks", type=Path, metavar="FOLDER", help="write each image's mask here, as a PNG")
    add("--json", type=Path, metavar="FILE", help="write every answer and the totals here")
    parser.add_report_flag()
    parser.add_rule_flags()
    add("--fdr", type=float, help="the expected share of normal images among those flagged")
    parser.add_running_flags()
    return parser.parsed()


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

    live = options.data == STDIN
    # A bad input must fail before any output is begun. A stream's header says that it is ready.
    first = [] if live else list(islice(scored, 1))
    outputs: list[Any] = [tally, gallery] if options.report else [tally]
    if options.masks:
        from ..report.masks import MaskWriter

        outputs.append(MaskWriter(options.masks, None if live else options.data))
        claim(options.masks / "masks")
    with ExitStack() as stack:
        if options.json:
            outputs.append(stack.enter_context(json_records(options.json, tally.totals)))
        columns = COLUMNS + EXPLAINED * options.explain
        rows = stack.enter_context(
            csv_rows(options.output, columns, excel=options.excel, live=live)
        )
        bar = stack.enter_context(progress_bar(hide=rows.on_screen or live))
        task = bar.add_task("Scoring", total=None)
        for batch, found in chain(first, scored):
            for output in (*outputs, rows):  # whoever reads a row then finds its mask
                output.add(batch, found)
            bar.update(task, description=f"Scored {tally.scored:,}")


def main(options: argparse.Namespace) -> int:
    if options.data != STDIN:
        return score(options, None)
    from .stream import PathStream

    if int(os.environ.get("WORLD_SIZE", "1")) > 1:
        raise ValueError("several processes cannot share standard input; give a .txt list of paths")
    with PathStream() as stream:
        status = score(options, stream)
    if stream.interrupted:
        raise KeyboardInterrupt
    return status


def score(options: argparse.Namespace, stream: "PathStream | None") -> int:
    outputs = [options.output, options.report, options.json]
    redirected = stream and os.path.isfile("/dev/stdin")
    check_outputs(outputs, [options.model, "/dev/stdin" if redirected else options.data])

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
        shard = Shard(processes.rank, processes.size)
        if stream:
            batches = stream.batches(detector.preprocessing, options.frame_step, options.masks)
        else:
            images = Input(named_or_path(options.data, train=False), frame_step=options.frame_step)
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

        title = "standard input" if stream else options.data
        write_score_report(options.report, detector, title, tally, gallery)
    return int(tally.unreadable > 0)
