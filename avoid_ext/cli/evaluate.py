"""Measures how well each method tells outliers from normal images.

With no arguments, it fits the embedded example: clothes from Fashion-MNIST.
"""

import argparse
import json
import sys
from dataclasses import replace
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING

from ..report.text import printable
from ..runtime.files import write_atomically
from ..runtime.options import DEFAULT_ALPHA, METHODS
from .command import DATA_HELP, FIT_FLAGS, Parser, fit, load
from .outputs import backbone_files, check_outputs, refuse_inputs
from .presets import check_paper_model

if TYPE_CHECKING:
    from ..data import Batch, Images, Preprocessing
    from ..data.inspection import InspectionSet
    from ..detector import Detector
    from ..report.evaluation import Evaluation

EXAMPLE = [
    "{} --train parts/good --id parts/more_good --ood parts/scratched",
    "{} --preset paper --train FashionMNIST --id FashionMNIST --ood MNIST",
]
EXAMPLE_MINUTES = 0.75
MOST_MADE_OUTLIERS = 1000  # of each kind


def parse(parser: Parser) -> argparse.Namespace:
    source = parser.add_mutually_exclusive_group()
    source.add_argument("--train", metavar="DATA", help=f"normal images to fit: {DATA_HELP}")
    source.add_argument("--model", metavar="FILE", help="a saved model, in place of fitting")
    parser.add_argument(
        "--dataset",
        type=Path,
        metavar="FOLDER",
        help="in the MVTec layout, in place of --train, --id and --ood; adds pixel metrics",
    )
    parser.add_argument("--id", metavar="DATA", help="normal images that the model has not seen")
    parser.add_argument(
        "--ood", metavar="DATA", nargs="+", default=[], help="outliers (default: made from --id)"
    )
    parser.add_argument("--method", nargs="+", choices=METHODS, help="default: all that are fitted")
    parser.add_argument("--json", type=Path, metavar="FILE", help="write the results here too")
    parser.add_argument(
        "--seeds", type=int, metavar="N", help="fit N times, from --seed on, for a mean and spread"
    )
    parser.add_alpha_flag()
    parser.add_report_flag()
    parser.add_running_flags()
    parser.add_fit_flags()
    options = parser.parsed()

    if options.dataset and (options.id or options.ood):
        parser.error("--dataset holds the test images, so --id and --ood are not needed")
    if (options.train or options.model) and not (options.id or options.dataset):
        parser.error("--id is needed: normal images that the model has not seen")
    if (options.id or options.ood) and not (options.train or options.model):
        parser.error("--train or --model is needed")
    fitting = (*FIT_FLAGS, "seeds")
    unused = [flag for flag in fitting if getattr(options, flag) != parser.get_default(flag)]
    if options.model and unused:
        parser.error(f"--{unused[0].replace('_', '-')} is for fitting, and --model does none")
    if unfitted := set(options.method or ()) - {"joint", *(options.methods or METHODS)}:
        parser.error(f"--method {unfitted.pop()} is not among the --methods that are fitted")
    if options.seeds is not None and options.seeds < 1:
        parser.error(f"--seeds must be 1 or more, got {options.seeds}")
    if options.alpha is not None and not 0 < options.alpha < 1:
        parser.error(f"--alpha must lie between 0 and 1, got {options.alpha}")
    if not (options.id or options.dataset) and options.minutes is None and options.epochs is None:
        options.minutes = EXAMPLE_MINUTES
    if options.method and "joint" not in options.method and not options.model:
        options.backbone = options.backbone or "none"  # the paper's methods need no download
    return options


def fit_with_seed(options: argparse.Namespace, seed: int) -> "Detector":
    from .. import example

    data = options.train or example.clothes()[0]
    return fit(argparse.Namespace(**vars(options) | {"seed": seed}), data)


def prepare_example(options: argparse.Namespace) -> "tuple[Detector, dict[str, Batch]]":
    from .. import example
    from ..report.evaluation import NORMAL

    detector, test = fit_with_seed(options, options.seed), example.clothes()[1]
    sets = {NORMAL: test, **example.outliers(test)}
    return detector, {name: read(name, sets[name], detector.preprocessing) for name in sets}


def prepare(
    options: argparse.Namespace, dataset: "InspectionSet | None"
) -> "tuple[Detector, dict[str, Batch]]":
    from ..data import MIN_SIDE, Input, Preprocessing, named_or_path
    from ..report.evaluation import NORMAL

    sources: dict[str, Images]
    if dataset:
        options.train = options.train or (None if options.model else str(dataset.train))
        sources = {NORMAL: dataset.good} if dataset.good else {}
        sources |= {folder.name: folder for folder in dataset.defects}
    else:
        paths = {NORMAL: options.id, **{name: name for name in options.ood}}
        sources = {name: named_or_path(paths[name], train=False) for name in paths}
    if options.model:
        detector = load(options)
        refuse_inputs([options.json, options.report], backbone_files(detector.backbone))
        if options.preset:
            check_paper_model(detector, options.model)
    else:
        for name, source in sources.items():  # an unreadable test image must not cost a whole fit
            names = read(
                name or options.id,
                Input(source, frame_step=options.frame_step),
                Preprocessing(1, MIN_SIDE, MIN_SIDE, (0, 1), depths=()),
            ).names
            if dataset and dataset.has_masks:
                for image in names:
                    dataset.mask_files(image)
        detector = fit_with_seed(options, options.seed)

    # A grey model's benchmarks against colour sets are about their content, as in the paper.
    shape = replace(
        detector.preprocessing, keeps_colour=bool(dataset) and detector.preprocessing.keeps_colour
    )
    sets = {
        name: read(name or options.id, Input(source, frame_step=options.frame_step), shape)
        for name, source in sources.items()
    }
    sets = {name: unseen_part(detector, name or options.id, sets[name]) for name in sets}
    return detector, sets if dataset or options.ood else sets | made_outliers(sets[NORMAL])


def unseen_part(detector: "Detector", name: str | None, batch: "Batch") -> "Batch":
    from ..detection.overlap import unseen

    new, name = unseen(detector._fitted(), batch), printable(name or "test/good")
    if not new.names:
        raise ValueError(f"the detector was fitted to every image of {name}; test on new ones")
    if count := len(batch.names) - len(new.names):
        known = f"{count:,} of the {len(batch.names):,} images of {name}"
        print(f"Left out {known}, since the detector was fitted to them.", file=sys.stderr)
    return new


def made_outliers(normal: "Batch") -> "dict[str, Batch]":
    import torch

    from ..data import Batch
    from ..faults import apply_fault, faults_for

    step = 1 + (len(normal.names) - 1) // MOST_MADE_OUTLIERS
    names, sizes = list(normal.names)[::step], normal.sizes[::step]
    runs = [torch.stack([*run]) for _, run in groupby(normal.images[::step], torch.Tensor.size)]
    return {
        fault: Batch([apply_fault(fault, run) for run in runs], names, {}, sizes)
        for fault in faults_for(runs[0])
    }


def read(name: str, images: "Images", preprocessing: "Preprocessing") -> "Batch":
    from ..data import read_whole

    batch = read_whole(images, preprocessing)
    if not batch.names:
        raise ValueError(f"{name} holds no images")
    return batch


def evaluate(
    options: argparse.Namespace,
    detector: "Detector",
    sets: "dict[str, Batch]",
    dataset: "InspectionSet | None",
) -> "Evaluation":
    from ..report.evaluation import Evaluation

    if not options.method:
        options.method = [x for x in detector.fitted_methods if x in detector.calibration.scores]
        if options.preset:
            options.method.remove("joint")
    for method in options.method:
        detector.score_samples([], method)  # says so if the method was not fitted
    wanted = options.alpha or DEFAULT_ALPHA
    alpha = max(wanted, *map(detector.calibration.smallest_alpha_of, options.method))
    if alpha > wanted:  # not an error, which would throw away the fit and every other figure
        print(f"Too few calibration images for that alpha; using {alpha:g}.", file=sys.stderr)
    tuned = options.alpha is None and detector.summary.tuning is not None
    return Evaluation.run(
        detector, sets, options.method, alpha, dataset, explain=bool(options.report), tuned=tuned
    )


def publish(options: argparse.Namespace, evaluation: "Evaluation") -> None:
    from ..report.table import print_evaluation

    print_evaluation(evaluation)
    if options.json:
        settings = vars(options) | {"alpha": options.alpha or DEFAULT_ALPHA}
        settings |= {x: getattr(evaluation.detector, x) for x in ("likelihood", "prior_target")}
        record = {**evaluation.record(), "settings": settings}
        write_atomically(options.json, json.dumps(record, indent=2, default=str).encode() + b"\n")
    if options.report:
        from ..report.page import write_evaluation_report

        write_evaluation_report(options.report, evaluation)


def main(options: argparse.Namespace) -> int:
    inputs = [options.train, options.model, options.id, options.calibration, options.groups]
    inputs += backbone_files(options.backbone)
    check_outputs(
        [options.json, options.report], [*inputs, options.dataset, options.region, *options.ood]
    )

    from ..data.inspection import InspectionSet

    dataset = options.dataset and InspectionSet(options.dataset)
    detector, sets = (
        prepare(options, dataset) if options.id or dataset else prepare_example(options)
    )
    first, repeats = evaluate(options, detector, sets, dataset), []
    try:
        for seed in range(options.seed + 1, options.seed + (options.seeds or 1)):
            repeat = evaluate(options, fit_with_seed(options, seed), sets, dataset)
            repeats.append((repeat.alpha, repeat.figures(first.columns)))
    except BaseException as error:
        error.add_note(f"the results are of the first {1 + len(repeats)} of {options.seeds} seeds")
        raise
    finally:
        publish(options, replace(first, repeats=tuple(repeats)))
    return 0
