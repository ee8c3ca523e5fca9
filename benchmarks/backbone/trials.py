"""The subsets that every contender gets, and the runs on them. Raw scores are kept."""

import json
import time
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

from avoid_ext.data import read_training
from avoid_ext.runtime.files import write_atomically

from ..quality.experiments import MAIN
from ..timing import in_turns
from .contenders import CONTENDERS, warm_up

TIMED_IMAGES = 24
ON_DINOV2 = ("No backbone", "DINOv2, bfloat16", "PyOD")
ON_RESNET = ("ResNet-50, bfloat16", "PatchCore")


@dataclass(frozen=True)
class Trial:
    """Counts are of images spread evenly through each set of the quality experiment."""

    experiment: str
    train: int
    tests: dict[str, int]
    contenders: tuple[str, ...]
    timed: bool = False


CIFAR = {"normal": 250, "CIFAR-100": 250, "textures": 150, "SVHN": 150, "places": 150}
FASHION = {"normal": 150, "MNIST": 150, "KMNIST": 150}
TRIALS = {
    "Tiles": Trial("Tiles", 260, {"normal": 55, "defects": 55}, tuple(CONTENDERS), timed=True),
    "CIFAR-10": Trial("CIFAR-10", 2000, CIFAR, ON_DINOV2),
    "Fashion-MNIST": Trial("Fashion-MNIST", 500, FASHION, ON_DINOV2),
    # PatchCore's fit grows with the square of the training set.
    "Small CIFAR-10": Trial("CIFAR-10", 150, dict.fromkeys(CIFAR, 100), ON_RESNET),
    "Small Fashion-MNIST": Trial("Fashion-MNIST", 150, dict.fromkeys(FASHION, 100), ON_RESNET),
}


def read(path: Path, count: int) -> list[Image.Image]:
    items = sorted(path.iterdir()) if path.is_dir() else read_training(path).pixels
    chosen = [items[index] for index in np.linspace(0, len(items) - 1, count, dtype=int)]
    if path.is_dir():
        return [Image.open(file).copy() for file in chosen]
    return [Image.fromarray(pixels.transpose(1, 2, 0).squeeze()) for pixels in chosen]


def results(trial: Trial, data: Path, cache: Path) -> dict:
    """By contender: "scores" for each set, "fit" in seconds, and "rate" in images a second."""
    if not cache.exists():
        write_atomically(cache, json.dumps(_run(trial, data)).encode())
    return json.loads(cache.read_bytes())


def _run(trial: Trial, data: Path) -> dict:
    experiment = MAIN[trial.experiment]
    files = {"normal": experiment.normal, **experiment.outliers}
    train = read(data / experiment.train, trial.train)
    tests = {name: read(data / files[name], count) for name, count in trial.tests.items()}
    found, jobs = {"scores": {}, "fit": {}, "rate": {}}, {}
    warm_up()
    for contender in trial.contenders:
        started = time.perf_counter()
        score = CONTENDERS[contender](train)
        found["fit"][contender] = time.perf_counter() - started
        for name, images in tests.items():
            for part, scores in score(images).items():
                found["scores"].setdefault(contender + part, {})[name] = scores.tolist()
        jobs[contender] = partial(score, tests["normal"][:TIMED_IMAGES])
    if trial.timed:
        found["rate"] = {name: TIMED_IMAGES / seconds for name, seconds in in_turns(jobs).items()}
    return found
