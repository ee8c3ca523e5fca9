"""Scores the calibration images by every method, for a new model or again for a fitted one."""

from dataclasses import replace

import numpy as np
from torch import Tensor

from ..conformal import Calibration
from ..data import Images, read_named
from ..methods import DEFAULT_ALPHA, METHODS
from ..model import Model
from ..progress import progress_bar
from ..scorers.base import finite
from .fingerprints import fingerprints, refuse_if_known
from .grouping import Groups, group_images, number_groups
from .joint import fit_normality
from .recognition import with_backbone
from .splits import Splits, split_for_calibration
from .subset import Subset


def calibrated(model: Model, splits: Splits) -> Model:
    images, suite = splits.calibration, model.suite
    if not len(images):
        return model
    with progress_bar() as bar:
        task = bar.add_task("Calibrating", total=2 * len(images))

        def measure(batch: Tensor) -> Tensor:
            bar.advance(task, len(batch))
            return suite.joint.evidence(batch).kinds

        kinds = images.in_detail().map(measure)
        scores = dict(zip(suite.joint.kinds, -kinds.T, strict=True))
        scores["joint"] = finite(suite.joint.combine(kinds))
        for method in [method for method in METHODS if method != "joint"]:
            scores[method] = images.map(suite.scorers[method])
            bar.advance(task, len(images) / (len(METHODS) - 1))
    calibration = Calibration(
        {name: np.sort(values.cpu().numpy()) for name, values in scores.items()},
        len(np.unique(splits.calibration_groups)),
    )
    alpha = max(DEFAULT_ALPHA, calibration.smallest_alpha)
    summary = replace(
        model.summary,
        calibration=len(calibration),
        calibration_groups=calibration.groups,
        alpha=alpha,
        smallest_alpha=calibration.smallest_alpha,
        false_alarm_range=calibration.false_alarm_range(alpha),
    )
    return replace(model, calibration=calibration, summary=summary)


def recalibrate(model: Model, images: Images, groups: Groups, *, refit: bool) -> Model:
    """Keeps the VAE and the paper's scores. Refits `joint` if asked and there are images enough."""
    pixels, names = read_named(images, model.preprocessing)
    if not len(pixels):
        raise ValueError("there are no images to calibrate on")
    old = model.suite
    everything = Subset.of(pixels, old.noise.device).shrunk(old.size)
    refuse_if_known(everything, model.known["vae"])
    labels = number_groups(groups, images, names)
    grouping = group_images([everything], labels, model.seed, deduplicate=model.deduplicate)
    splits = split_for_calibration(everything, grouping, model.seed, refit=refit)
    if not len(splits.reference):
        refuse_if_known(everything, model.known["joint"])
        return calibrated(model, splits)
    normality = fit_normality(old.vae, splits.reference, splits.held_out, model.seed)
    suite = replace(old, normality=normality)
    if old.backbone:
        suite = with_backbone(suite, old.backbone, splits, model.seed)
    known = model.known | {"joint": fingerprints(splits.reference)}
    return calibrated(replace(model, suite=suite, known=known), splits)
