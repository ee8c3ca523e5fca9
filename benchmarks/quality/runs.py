"""Runs one experiment, keeping its model and raw scores so that nothing is done twice."""

import io
import re
from pathlib import Path

import numpy as np
import torch

from avoid_ext import Detector
from avoid_ext.data import read_images, read_training
from avoid_ext.devices import has_bfloat16
from avoid_ext.faults import apply_fault, faults_for
from avoid_ext.files import write_atomically
from avoid_ext.methods import DEFAULT_ALPHA

from .experiments import Experiment

METHODS = ("joint", "avoid", "php", "elbo")
REDUCED_METHODS = ("joint", "avoid")  # also scored in bfloat16, where the device has it
TEST_IMAGES, FAULT_IMAGES = 3000, 1000  # the first of each set

Results = dict[str, dict[str, np.ndarray]]  # set of images -> method or "evidence" -> values


def file_stem(name: str, seed: int) -> str:
    return re.sub(r"\W+", "-", f"{name} seed {seed}").lower()


def fitted(experiment: Experiment, data: Path, stem: Path, seed: int) -> Detector:
    model, checkpoint = stem.with_suffix(".safetensors"), stem.with_suffix(".checkpoint")
    if model.exists():
        return Detector.load(model)
    images = data / experiment.train
    if experiment.dirt:
        clean = read_training(images)
        images = np.array(clean.pixels)
        images[::100] = read_images(data / experiment.dirt, clean.preprocessing)[
            : len(images) // 100
        ]
    detector = Detector(seed=seed).fit(images, checkpoint=checkpoint, **experiment.fit)
    detector.save(model)
    checkpoint.unlink()
    return detector


def results(experiment: Experiment, data: Path, stem: Path, seed: int) -> Results:
    path = stem.with_suffix(".npz")
    if not path.exists():
        file = io.BytesIO()
        detector, reduced = fitted(experiment, data, stem, seed), None
        if experiment.faults and has_bfloat16(detector.device):
            reduced = Detector.load(stem.with_suffix(".safetensors"), precision="bfloat16")
        np.savez(file, **_score(experiment, data, detector, reduced))
        write_atomically(path, file.getvalue())
    found: Results = {}
    with np.load(path) as arrays:
        for key in arrays:
            name, column = key.split(":")
            found.setdefault(name, {})[column] = arrays[key]
    return found


def _score(
    experiment: Experiment, data: Path, detector: Detector, reduced: Detector | None
) -> dict[str, np.ndarray]:
    sets: dict[str, torch.Tensor] = {
        name: read_images(data / source, detector.preprocessing)[:TEST_IMAGES]
        for name, source in {"normal": experiment.normal, **experiment.outliers}.items()
    }
    if experiment.faults:
        some = sets["normal"][:FAULT_IMAGES]
        sets |= {name: apply_fault(name, some) for name in faults_for(some)}
    arrays = {}
    for name, images in sets.items():
        arrays |= {f"{name}:{method}": detector.score_samples(images, method) for method in METHODS}
        arrays[f"{name}:evidence"] = np.stack(list(detector.explain(images).surprises.values()), 1)
        for method in REDUCED_METHODS if reduced else ():
            arrays[f"{name}:{method} bfloat16"] = reduced.score_samples(images, method)
    for method in REDUCED_METHODS:
        arrays[f"normal:{method} threshold"] = detector.calibration.threshold(method, DEFAULT_ALPHA)
    return arrays
