"""The subsets that every contender gets."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from avoid_ext.data import read_training

from ..quality.experiments import MAIN
from ..results import Results
from .contenders import CONTENDERS

SMALL = ("DINOv2-small", "No backbone", "PyOD")


@dataclass(frozen=True)
class Trial:
    """Counts are of images spread evenly through each set of the quality experiment."""

    experiment: str
    train: int
    tests: dict[str, int]
    contenders: tuple[str, ...]

    def run(self, contender: str, data: Path) -> Results:
        experiment = MAIN[self.experiment]
        files = {"normal": experiment.normal, **experiment.outliers}
        score = CONTENDERS[contender](read(data / experiment.train, self.train))
        return {name: score(read(data / files[name], count)) for name, count in self.tests.items()}


NEAR = {"normal": 250, "CIFAR-100": 250}
TRIALS = {
    "CIFAR-10": Trial(
        "CIFAR-10", 2000, NEAR | dict.fromkeys(["textures", "SVHN", "places"], 150), SMALL
    ),
    "Fashion-MNIST": Trial(
        "Fashion-MNIST", 500, dict.fromkeys(["normal", "MNIST", "KMNIST"], 150), SMALL
    ),
    "CIFAR-10, larger network": Trial("CIFAR-10", 2000, NEAR, ("DINOv2-base",)),
}


def read(path: Path, count: int) -> list[Image.Image]:
    images = read_training(path).pixels
    chosen = images[np.linspace(0, len(images) - 1, count, dtype=int)]
    return [Image.fromarray(pixels.transpose(1, 2, 0).squeeze()) for pixels in chosen]
