"""Runs one experiment, keeping its model and raw scores so that nothing is done twice."""

from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from avoid_ext import Detector
from avoid_ext.data import Preprocessing, read_images, read_training
from avoid_ext.faults import apply_fault, faults_for
from avoid_ext.runtime.devices import has_bfloat16
from avoid_ext.runtime.options import DEFAULT_ALPHA

from ..results import Results, cached, file_stem
from .experiments import EXPERIMENTS, Experiment

METHODS = ("joint", "avoid", "php", "elbo")
REDUCED_METHODS = ("joint", "avoid")  # also scored in bfloat16, where the device has it
TEST_IMAGES, FAULT_IMAGES = 3000, 1000  # the first of each set


def model_file(name: str, data: Path, output: Path, seed: int) -> Path:
    """Fits the model if it is not there yet."""
    experiment, path = EXPERIMENTS[name], output / f"{file_stem(name, seed)}.safetensors"
    if path.exists():
        return path
    images, checkpoint = data / experiment.train, path.with_suffix(".checkpoint")
    if experiment.dirt:
        clean = read_training(images)
        images = np.array(clean.pixels)
        dirt = read_images(data / experiment.dirt, clean.preprocessing)
        images[::100] = dirt[: len(images) // 100]
    Detector(seed=seed).fit(images, checkpoint=checkpoint, **experiment.fit).save(path)
    checkpoint.unlink()
    return path


def read_test_sets(experiment: Experiment, data: Path, shape: Preprocessing) -> dict[str, Tensor]:
    sources = {"normal": experiment.normal, **experiment.outliers}
    return {name: read_images(data / sources[name], shape)[:TEST_IMAGES] for name in sources}


def results(name: str, data: Path, output: Path, seed: int) -> Results:
    """By each method, and the "terms" that each kind of evidence adds to `joint`."""
    path = output / f"{file_stem(name, seed)}.npz"
    return cached(path, partial(_score, name, data, output, seed))


def _score(name: str, data: Path, output: Path, seed: int) -> Results:
    experiment, model = EXPERIMENTS[name], model_file(name, data, output, seed)
    detector, reduced = Detector.load(model), None
    sets = read_test_sets(experiment, data, detector.preprocessing)
    if experiment.faults:
        some = sets["normal"][:FAULT_IMAGES]
        sets |= {fault: apply_fault(fault, some) for fault in faults_for(some)}
        if has_bfloat16(detector.device):
            reduced = Detector.load(model, precision="bfloat16")
    found: Results = {}
    fusion = detector.scorer().fusion.cpu()
    for key, images in sets.items():
        found[key] = {method: detector.score_samples(images, method) for method in METHODS}
        surprises = torch.from_numpy(detector.detect(images).findings.surprises)
        # A grey model's last kind is `colour`, which these grey images leave at zero.
        alone = [fusion(surprises * kept) for kept in torch.eye(surprises.shape[1])[:5]]
        found[key]["terms"] = torch.stack(alone, 1).numpy()
        for method in REDUCED_METHODS if reduced else ():
            found[key][f"{method} bfloat16"] = reduced.score_samples(images, method)
    for method in REDUCED_METHODS:
        found["normal"][f"{method} threshold"] = detector.calibration.threshold(
            method, DEFAULT_ALPHA
        )
    return found
