"""The inspection sets, and the detectors that are fitted to them."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from avoid_ext import Detector
from avoid_ext.data.inspection import InspectionSet

from ..results import Results, cached

CHOSEN_ON = ("bottle", "screw", "commutator", "chest-xray")
SETS = (*CHOSEN_ON, "transistor", "grid", "magnetic-tile")
PIXELS_ONLY = "nanofibre"  # it has no good test image
BACKBONES = {"Default": "auto", "No backbone": None}


def open_set(data: Path, name: str) -> InspectionSet:
    return InspectionSet(data / "inspection" / name)


def files(folder: Path) -> list[Path]:
    return sorted(path for path in folder.rglob("*") if path.is_file())


def shuffled(paths: list[Path], seed: int = 0) -> list[Path]:
    return [paths[index] for index in np.random.default_rng(seed).permutation(len(paths))]


def is_defective(paths: list[Path]) -> np.ndarray:
    return np.array([path.parent.name != "good" for path in paths])


def fit(contender: str, images: list[Path]) -> Detector:
    """`epochs` lifts the time limit, so that a slow machine uses as many images as a fast one."""
    return Detector(backbone=BACKBONES[contender], methods=()).fit(sorted(images), epochs=1)


def model(contender: str, dataset: InspectionSet, output: Path) -> Detector:
    path = output / f"{dataset.root.name} {contender}.safetensors"
    if not path.exists():
        fit(contender, files(dataset.train)).save(path)
    return Detector.load(path)


def on_each_set(
    experiment: Callable[[str, InspectionSet], Results],
    title: str,
    contender: str,
    data: Path,
    output: Path,
) -> list[Results]:
    """In the order of SETS. Each result is kept in `output`, under a name that ends in `title`."""
    return [
        cached(
            output / f"{name} {contender} {title}.npz",
            partial(experiment, contender, open_set(data, name)),
        )
        for name in SETS
    ]
