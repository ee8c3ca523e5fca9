"""The Markdown tables of benchmarks/quality/README.md, from raw scores."""

from collections.abc import Collection
from itertools import product

import numpy as np

from avoid_ext.calibration.conformal import Calibration
from avoid_ext.calibration.splits import LARGEST_PART
from avoid_ext.faults import FAULTS
from avoid_ext.report.metrics import mean_and_deviation, measure

from ..results import Results, auroc, markdown
from .experiments import MAIN, STRESS
from .runs import REDUCED_METHODS

KINDS = ("texture", "tone", "outline", "content", "spot")
WITHOUT_VAE = ("texture", "outline")
RARE_ALPHAS, RARE_DRAWS = (0.05, 0.01, 0.001), 20

Runs = dict[str, list[Results]]  # an experiment -> its results for each seed


def by_seed(seeds: list[Results], outliers: str, score: str | Collection[str]) -> list[float]:
    """The AUROCs of a method, or of `joint` on only some kinds of evidence."""
    if isinstance(score, str):
        return [auroc(run, outliers, score) for run in seeds]

    def scores(run: Results, name: str) -> np.ndarray:
        return run[name]["terms"] @ np.isin(KINDS, list(score))

    return [measure(scores(run, "normal"), scores(run, outliers)).auroc for run in seeds]


def pairs(runs: Runs) -> str:
    columns = {"`joint`": "joint", "No VAE": WITHOUT_VAE, "`avoid`": "avoid"}

    def best_kind(seeds: list[Results], outliers: str) -> str:
        means = {kind: np.mean(by_seed(seeds, outliers, [kind])) for kind in KINDS}
        return f"{max(means.values()):.1f} (`{max(means, key=means.get)}`)"

    rows = [
        [name, outliers]
        + [mean_and_deviation(by_seed(seeds, outliers, score)) for score in columns.values()]
        + [best_kind(seeds, outliers)]
        for name, seeds in runs.items()
        for outliers in MAIN[name].outliers
    ]
    return markdown("Other data sets", ["Fit on", "Outliers", *columns, "Best kind alone"], rows)


def rare_alarms(runs: Runs) -> str:
    """Each draw calibrates on as many normal test images as a fit's own calibration has."""
    random, rows = np.random.default_rng(0), []
    for name, seeds in runs.items():
        for outliers in list(MAIN[name].outliers)[:1]:
            caught = []
            for run, _ in product(seeds, range(RARE_DRAWS)):
                normal = np.sort(random.choice(run["normal"]["joint"], LARGEST_PART, replace=False))
                p_values = Calibration({"joint": normal}, LARGEST_PART).p_values(
                    "joint", run[outliers]["joint"]
                )
                caught.append([100 * np.mean(p_values <= alpha) for alpha in RARE_ALPHAS])
            rows.append([name, outliers, *map(mean_and_deviation, np.transpose(caught))])
    return markdown("Caught at each alpha", ["Fit on", "Outliers", *map(str, RARE_ALPHAS)], rows)


def faults(runs: Runs) -> str:
    rows = [
        [fault]
        + [
            mean_and_deviation(by_seed(seeds, fault, "joint")) if fault in seeds[0] else ""
            for seeds in runs.values()
        ]
        for fault in FAULTS
    ]
    return markdown("Faults", ["Fault", *runs], rows)


def ablation(runs: Runs) -> str:
    cases = [(name, other) for name in runs for other in runs[name][0] if other != "normal"]

    def aurocs(kinds: Collection[str]) -> np.ndarray:
        return np.array([np.mean(by_seed(runs[name], other, kinds)) for name, other in cases])

    whole, rows = aurocs(KINDS), []
    for kind in KINDS if cases else ():
        change = aurocs(set(KINDS) - {kind}) - whole
        worst, best = (
            f"{change[index]:+.1f} ({', '.join(cases[index])})"
            for index in (change.argmin(), change.argmax())
        )
        rows.append([f"`{kind}`", f"{change.mean():+.1f}", worst, best])
    return markdown("Ablation", ["Without", "Mean change", "Largest loss", "Largest gain"], rows)


def precision(runs: Runs) -> str:
    rows = []
    for (name, seeds), method in product(runs.items(), REDUCED_METHODS):
        both, normal = (method, f"{method} bfloat16"), [run["normal"] for run in seeds]
        if both[1] in normal[0]:
            aurocs = [[by_seed(seeds, other, score) for other in seeds[0]] for score in both]
            flagged = [
                100 * np.mean([run[score] < run[f"{method} threshold"] for run in normal])
                for score in both
            ]
            figures = [np.ptp(aurocs, axis=0).max(), *flagged]
            rows.append([name, f"`{method}`", *(f"{figure:.2f}" for figure in figures)])
    header = ["Fit on", "Method", "Largest change of AUROC", "Flagged in float32", "In bfloat16"]
    return markdown("bfloat16", header, rows)


def stress(runs: dict[str, Results]) -> str:
    rows = [
        [name, outliers, f"{auroc(run, outliers, 'joint'):.1f}"]
        for name, run in runs.items()
        for outliers in STRESS[name].outliers
    ]
    return markdown("Short and dirty fits", ["Fit on", "Outliers", "`joint`"], rows)
