"""The audit beside cleanvision and scikit-learn's isolation forest, on folders with 10% of junk."""

import time
from contextlib import redirect_stderr, redirect_stdout
from io import StringIO
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
from PIL import Image
from sklearn.ensemble import IsolationForest

from avoid_ext import audit
from avoid_ext.data import read_images, read_training
from avoid_ext.faults import apply_fault
from avoid_ext.report.metrics import mean_and_deviation, measure

from ..quality.experiments import MAIN, SEEDS
from ..results import markdown

CLEAN, PLACEHOLDERS = 1800, 60
FAULTS = {"noise": 20, "blurred": 25, "JPEG 50": 25}
FOREIGN = 70  # images of the experiment's first set of outliers


def folder_of(name: str, data: Path, seed: int) -> torch.Tensor:
    """CLEAN images, and then the junk."""
    experiment, random = MAIN[name], np.random.default_rng(seed)
    train = read_training(data / experiment.train)
    foreign = read_images(data / next(iter(experiment.outliers.values())), train.preprocessing)
    some = torch.from_numpy(train.pixels[random.permutation(len(train.pixels))[: CLEAN + 100]])
    spare = some[CLEAN:].split([*FAULTS.values(), 100 - sum(FAULTS.values())])
    placeholder = torch.full_like(some[:1], 220)
    placeholder[..., 10:18, 10:18] = 150
    return torch.cat(
        [
            some[:CLEAN],
            foreign[random.permutation(len(foreign))[:FOREIGN]],
            *map(apply_fault, FAULTS, spare),
            placeholder.expand(PLACEHOLDERS, -1, -1, -1),
        ]
    )


def isolation_forest(images: torch.Tensor) -> np.ndarray:
    pixels = images.flatten(1).numpy()
    return IsolationForest(random_state=0).fit(pixels).score_samples(pixels)


def cleanvision(images: torch.Tensor) -> np.ndarray:
    """The lowest of an image's scores, over its default checks but any that all images fail."""
    from cleanvision import Imagelab

    with TemporaryDirectory() as folder, redirect_stdout(StringIO()), redirect_stderr(StringIO()):
        for index, image in enumerate(images.permute(0, 2, 3, 1).squeeze(3).numpy()):
            Image.fromarray(image).save(f"{folder}/{index:05}.png")
        (lab := Imagelab(folder)).find_issues(n_jobs=1)
    scores = lab.issues.sort_index().filter(like="_score")
    return scores.loc[:, scores.nunique() > 1].min(axis=1).to_numpy()


def quality_table(data: Path, output: Path) -> str:
    rows = []
    for name in ("CIFAR-10", "Fashion-MNIST"):
        figures = []
        for images in (folder_of(name, data, seed) for seed in SEEDS):
            result = audit(images)
            scores = result.scores, cleanvision(images), isolation_forest(images)
            flagged = result.is_outlier[CLEAN:].mean(), result.is_outlier[:CLEAN].mean()
            aurocs = (measure(x[:CLEAN], x[CLEAN:]).auroc for x in scores)
            figures.append([*aurocs, *(100 * share for share in flagged)])
        rows.append([name, *map(mean_and_deviation, np.transpose(figures))])
    header = ["", "`audit`", "cleanvision", "IsolationForest", "Junk listed", "Clean listed"]
    return markdown("Audit", header, rows)


def growth_table(data: Path, output: Path) -> str:
    """Mirror images make 100,000 different ones out of the 60,000."""
    pixels = read_training(data / MAIN["Fashion-MNIST"].train).pixels
    images, rows = np.concatenate([pixels, pixels[:40_000, ..., ::-1]]), []
    audit(images[:100])
    for count in (1000, 10_000, 30_000, 100_000):
        started = time.perf_counter()
        audit(images[:count])
        rows.append([f"{count:,}", f"{time.perf_counter() - started:.1f}"])
    return markdown("The audit's time", ["Images", "Seconds"], rows)
