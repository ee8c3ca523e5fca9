"""Scores the calibration images by every method, for a new model or again for a fitted one."""

from dataclasses import replace

import numpy as np
import torch

from ..conformal import Calibration
from ..data import Images, read_batches
from ..methods import DEFAULT_ALPHA
from ..model import Model
from ..scorers.joint import KINDS
from ..scorers.suite import Suite
from .grouping import Groups, labels_of
from .joint import fit_normality
from .progress import progress_bar
from .splits import Splits, split_for_calibration
from .subset import Subset


def calibrated(model: Model, splits: Splits) -> Model:
    images, suite = splits.calibration, model.suite
    if not len(images):
        return model
    with progress_bar() as bar:
        scores = {
            method: images.map(scorer)
            for method, scorer in bar.track(suite.scorers.items(), description="Calibrating")
        }
    kinds = images.map(lambda batch: suite.joint.evidence(batch).kinds)
    scores.update(zip(KINDS, -kinds.T, strict=True))
    calibration = Calibration(
        {name: np.sort(values.cpu().numpy()) for name, values in scores.items()},
        len(np.unique(splits.calibration_groups)),
    )
    alpha = max(DEFAULT_ALPHA, calibration.smallest_alpha)
    summary = replace(
        model.summary,
        calibration=len(calibration),
        alpha=alpha,
        smallest_alpha=calibration.smallest_alpha,
        false_alarm_range=calibration.false_alarm_range(alpha),
    )
    return replace(model, calibration=calibration, summary=summary)


def recalibrate(model: Model, images: Images, groups: Groups, *, refit: bool) -> Model:
    """Keeps the VAE and the paper's scores. Refits `joint` if asked and there are images enough."""
    pixels, names = [], list[str]()
    for batch in read_batches(images, model.preprocessing):
        pixels.append(batch.pixels)
        names += batch.names
    if not pixels:
        raise ValueError("there are no images to calibrate on")
    everything = Subset.of(torch.cat(pixels), model.suite.noise.device)
    splits = split_for_calibration(everything, labels_of(groups, names), model.seed, refit=refit)
    if len(splits.reference):
        old = model.suite
        normality = fit_normality(
            old.joint.describer, splits.reference, splits.held_out, model.seed
        )
        suite = Suite(old.joint.describer, old.prior, old.complexity, normality, old.noise)
        model = replace(model, suite=suite)
    return calibrated(model, splits)
