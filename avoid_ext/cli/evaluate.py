"""Measures how well each method tells outliers from normal images.

With no arguments, it fits the embedded example: clothes from Fashion-MNIST.
"""

import argparse
import json
import sys
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from ..runtime.files import write_atomically
from ..runtime.options import METHODS
from .command import DATA_HELP, FIT_FLAGS, Parser, check_outputs, fit, load

if TYPE_CHECKING:
    from ..data import Batch, Images, Preprocessing
    from ..detector import Detector
    from ..report.evaluation import Evaluation

EXAMPLE_MINUTES = 0.75
MOST_MADE_OUTLIERS = 1000  # of each kind


def parse() -> argparse.Namespace:
    parser = Parser("evaluate", __doc__)
    source = parser.add_mutually_exclusive_group()
    source.add_argument("--train", metavar="DATA", help=f"normal images to fit: {DATA_HELP}")
    source.add_argument("--model", metavar="FILE", help="a saved model, in place of fitting")
    parser.add_argument("--id", metavar="DATA", help="normal images that the model has not seen")
    parser.add_argument(
        "--ood", metavar="DATA", nargs="+", default=[], help="outliers (default: made from --id)"
    )
    parser.add_argument("--method", nargs="+", choices=METHODS, help="default: all that are fitted")
    parser.add_argument("--json", type=Path, metavar="FILE", help="write the results here too")
    parser.add_argument(
        "--seeds", type=int, metavar="N", help="fit N times, from --seed on, for a mean and spread"
    )
    parser.add_decision_flags()
    parser.add_running_flags()
    parser.add_fit_flags()
    options = parser.parse_args()

    if (options.train or options.model) and not options.id:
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
    if not 0 < options.alpha < 1:
        parser.error(f"--alpha must lie between 0 and 1, got {options.alpha}")
    if not options.id and options.minutes is None and options.epochs is None:
        options.minutes = EXAMPLE_MINUTES
    return options


def fit_with_seed(options: argparse.Namespace, seed: int) -> "Detector":
    from .. import example

    data = options.train or example.clothes()[0]
    return fit(argparse.Namespace(**vars(options) | {"seed": seed}), data)


def prepare_example(options: argparse.Namespace) -> "tuple[Detector, Batch, dict[str, Batch]]":
    from .. import example

    detector, test = fit_with_seed(options, options.seed), example.clothes()[1]
    shape = detector.preprocessing
    outliers = {name: read(name, images, shape) for name, images in example.outliers(test).items()}
    return detector, read("clothes", test, shape), outliers


def prepare(options: argparse.Namespace) -> "tuple[Detector, Batch, dict[str, Batch]]":
    from ..data import MIN_SIDE, Batch, Preprocessing, named_or_path
    from ..faults import apply_fault, faults_for

    sources = {name: named_or_path(name, train=False) for name in [options.id, *options.ood]}
    if options.model:
        detector = load(options)
    else:
        for name, source in sources.items():  # an unreadable test image must not cost a whole fit
            read(name, source, Preprocessing(1, MIN_SIDE, MIN_SIDE))
        detector = fit_with_seed(options, options.seed)

    sets = {name: read(name, source, detector.preprocessing) for name, source in sources.items()}
    normal = sets[options.id]
    if options.ood:
        return detector, normal, {name: sets[name] for name in options.ood}
    step = 1 + (len(normal.pixels) - 1) // MOST_MADE_OUTLIERS
    some, names = normal.pixels[::step], list(normal.names)[::step]
    sizes = normal.sizes[::step]
    made = {name: Batch(apply_fault(name, some), names, {}, sizes) for name in faults_for(some)}
    return detector, normal, made


def read(name: str, images: "Images", preprocessing: "Preprocessing") -> "Batch":
    from ..data import read_whole

    batch = read_whole(images, preprocessing)
    if not len(batch.pixels):
        raise ValueError(f"{name} holds no images")
    return batch


def evaluate(
    options: argparse.Namespace, detector: "Detector", normal: "Batch", outliers: "dict[str, Batch]"
) -> "Evaluation":
    from ..report.evaluation import Evaluation

    alpha = max(options.alpha, detector.calibration.smallest_alpha)
    if alpha > options.alpha:  # not an error, which would throw away the fit and every other figure
        print(f"Too few calibration images for that alpha; using {alpha:g}.", file=sys.stderr)
    options.method = options.method or list(detector.fitted_methods)
    explain = bool(options.report)
    return Evaluation.run(detector, normal, outliers, options.method, alpha, explain=explain)


def publish(options: argparse.Namespace, evaluation: "Evaluation") -> None:
    from ..report.table import print_evaluation

    print_evaluation(evaluation)
    if options.json:
        record = {**evaluation.record(), "settings": vars(options)}
        write_atomically(options.json, json.dumps(record, indent=2, default=str).encode() + b"\n")
    if options.report:
        from ..report.page import write_evaluation_report

        write_evaluation_report(options.report, evaluation)


def main() -> int:
    options = parse()
    inputs = [options.train, options.model, options.id, options.calibration, options.groups]
    check_outputs([options.json, options.report], [*inputs, *options.ood])

    detector, normal, outliers = prepare(options) if options.id else prepare_example(options)
    first, repeats = evaluate(options, detector, normal, outliers), []
    try:
        for seed in range(options.seed + 1, options.seed + (options.seeds or 1)):
            repeat = evaluate(options, fit_with_seed(options, seed), normal, outliers)
            repeats.append((repeat.alpha, repeat.figures()))
    except BaseException as error:
        error.add_note(f"the results are of the first {1 + len(repeats)} of {options.seeds} seeds")
        raise
    finally:
        publish(options, replace(first, repeats=tuple(repeats)))
    return 0
