"""The Markdown tables of docs/quality.md, from raw scores."""

from collections.abc import Collection, Iterable
from itertools import product

import numpy as np
import torch

from avoid_ext.faults import FAULTS
from avoid_ext.metrics import measure
from avoid_ext.scorers.joint import KINDS, combine

from .experiments import MAIN, STRESS
from .runs import REDUCED_METHODS, Results

WITHOUT_VAE = ("texture", "outline")


def markdown(title: str, header: list[str], rows: Iterable[list[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return f"\n{title}\n\n" + "\n".join(f"| {' | '.join(line)} |" for line in lines)


def auroc(results: Results, outliers: str, score: str | Collection[str]) -> float:
    """`score` is a method, or the kinds of evidence that `joint` may use."""

    def scores(name: str) -> np.ndarray:
        if isinstance(score, str):
            return results[name][score]
        mask = np.isin(KINDS, list(score))
        return combine(torch.from_numpy(results[name]["evidence"] * mask)).numpy()

    return measure(scores("normal"), scores(outliers)).auroc


def pairs(runs: dict[str, Results]) -> str:
    columns = ["joint", WITHOUT_VAE, "avoid", "php", "elbo"]
    rows = [
        [name, outliers]
        + [f"{auroc(runs[name], outliers, column):.1f}" for column in columns]
        + [str(experiment.paper.get(outliers, ""))]
        for name, experiment in MAIN.items()
        if name in runs
        for outliers in {**experiment.outliers, **experiment.paper}
    ]
    header = ["Fit on", "Outliers", "`joint`", "No VAE", "`avoid`", "`php`", "`elbo`", "Paper"]
    return markdown("Other data sets", header, rows)


def faults(runs: dict[str, Results]) -> str:
    main = {name: runs[name] for name in MAIN if name in runs}
    rows = [
        [fault]
        + [f"{auroc(run, fault, 'joint'):.1f}" if fault in run else "" for run in main.values()]
        for fault in FAULTS
        if fault != "upside down"
    ]
    return markdown("Faults", ["Fault", *main], rows)


def ablation(runs: dict[str, Results]) -> str:
    cases = [(name, outliers) for name in MAIN for outliers in runs.get(name, ())]
    cases = [case for case in cases if case[1] != "normal"]
    whole = np.array([auroc(runs[name], outliers, KINDS) for name, outliers in cases])
    rows = []
    for kind in KINDS if cases else ():
        rest = set(KINDS) - {kind}
        change = np.array([auroc(runs[name], outliers, rest) for name, outliers in cases]) - whole
        worst, best = (
            f"{change[index]:+.1f} ({', '.join(cases[index])})"
            for index in (change.argmin(), change.argmax())
        )
        rows.append([f"`{kind}`", f"{change.mean():+.1f}", worst, best])
    return markdown("Ablation", ["Without", "Mean change", "Largest loss", "Largest gain"], rows)


def precision(runs: dict[str, Results]) -> str:
    rows = []
    for name, method in product(MAIN, REDUCED_METHODS):
        run, both = runs.get(name, {}), (method, f"{method} bfloat16")
        if both[1] in run.get("normal", ()):
            changes = [np.ptp([auroc(run, other, score) for score in both]) for other in run]
            normal = run["normal"]
            flagged = [(normal[score] < normal[f"{method} threshold"]).mean() for score in both]
            rows.append(
                [name, f"`{method}`", f"{max(changes):.2f}", *(f"{100 * x:.2f}" for x in flagged)]
            )
    header = ["Fit on", "Method", "Largest change of AUROC", "Flagged in float32", "In bfloat16"]
    return markdown("bfloat16", header, rows)


def stress(runs: dict[str, Results]) -> str:
    rows = [
        [name, outliers, f"{auroc(runs[name], outliers, 'joint'):.1f}"]
        for name, experiment in STRESS.items()
        if name in runs
        for outliers in experiment.outliers
    ]
    return markdown("Short and dirty fits", ["Fit on", "Outliers", "`joint`"], rows)
