"""What the int8 backbone costs in accuracy, beside the spread that a fit's seed causes."""

from functools import partial
from pathlib import Path

import numpy as np

from avoid_ext import Detector
from avoid_ext.data.inspection import InspectionSet

from ..results import Results, auroc, cached, markdown
from .sets import files, is_defective, open_set

HARD_SETS = ("commutator", "chest-xray", "magnetic-tile")
SEEDS = range(4)
PRECISIONS = ("float32", "int8")


def fit_and_score(dataset: InspectionSet, precision: str, seed: int, path: Path) -> Results:
    """The model is also loaded in the other precision."""
    Detector(precision=precision, seed=seed, methods=()).fit(files(dataset.train), epochs=1).save(
        path
    )
    bad = is_defective(test := files(dataset.root / "test"))
    scores = {x: Detector.load(path, precision=x).score_samples(test) for x in PRECISIONS}
    parts = {"normal": ~bad, "defects": bad}
    return {part: {x: scores[x][rows] for x in scores} for part, rows in parts.items()}


def row(name: str, data: Path, output: Path) -> list[str]:
    def run(precision: str, seed: int) -> Results:
        stem = output / f"{name} {precision} seed {seed}"
        job = partial(
            fit_and_score, open_set(data, name), precision, seed, stem.with_suffix(".safetensors")
        )
        return cached(stem.with_suffix(".npz"), job)

    runs = {precision: [run(precision, seed) for seed in SEEDS] for precision in PRECISIONS}
    own = [[auroc(one, "defects", x) for one in runs[x]] for x in PRECISIONS]
    both = [one for x in PRECISIONS for one in runs[x]]
    paired = [auroc(one, "defects", "int8") - auroc(one, "defects", "float32") for one in both]
    return [name, *(f"{np.mean(x):.2f} ±{np.std(x, ddof=1):.2f}" for x in (*own, paired))]


def table(data: Path, output: Path) -> str:
    header = ["", *PRECISIONS, "One model scored in int8, less float32"]
    return markdown("Precision", header, [row(name, data, output) for name in HARD_SETS])
