"""ELBO, PHP, DEC and AVOID on every pair of the paper that we have (Tables 2, 3, 7-9 and 12)."""

from dataclasses import replace
from functools import partial

from torch import Tensor

from avoid_ext import Detector
from avoid_ext.data import read_images
from avoid_ext.faults import FAULTS, apply_fault
from avoid_ext.report.metrics import mean_and_deviation

from ..quality.experiments import CIFAR, SEEDS, SVHN
from ..quality.runs import FAULT_IMAGES
from ..results import Results, auroc, markdown
from .pair import Pair
from .quoted import METHODS, SCORES, beside

GREYED = {"CIFAR-10, grey": CIFAR[1], "SVHN, grey": SVHN["SVHN"]}
HEADER = [method.upper() for method in METHODS]


def by_method(detector: Detector, sets: dict[str, Tensor]) -> Results:
    return {
        name: {method: detector.score_samples(images, method) for method in METHODS}
        for name, images in sets.items()
    }


def cells(seeds: list[Results], outliers: str, quoted: tuple) -> list[str]:
    """One for each method."""
    return [
        beside(mean_and_deviation([auroc(run, outliers, method) for run in seeds]), theirs)
        for method, theirs in zip(METHODS, quoted, strict=True)
    ]


def outlier_sets(pair: Pair, detector: Detector) -> dict[str, Tensor]:
    """Beside the normal images."""
    sets = dict(pair.sets)
    for name in SCORES[pair.name]:
        if name in FAULTS:
            sets[name] = apply_fault(name, sets["normal"][:FAULT_IMAGES])
        elif name in GREYED:
            images = read_images(pair.data / GREYED[name], detector.preprocessing)
            sets[name] = images[:FAULT_IMAGES]
    return sets


def measure(pair: Pair, seed: int) -> Results:
    detector = pair.detector(seed)
    return by_method(detector, outlier_sets(pair, detector))


def table(pairs: list[Pair]) -> str:
    rows = []
    for pair in [*pairs, *(replace(pair, name=pair.outliers) for pair in pairs)]:
        seeds = [pair.results("scores", partial(measure, seed=seed), seed) for seed in SEEDS]
        rows += [
            [pair.name, outliers, *cells(seeds, outliers, quoted)]
            for outliers, quoted in SCORES[pair.name].items()
        ]
    return markdown("The four scores", ["Fit on", "Outliers", *HEADER], rows)
