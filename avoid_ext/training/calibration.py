"""Scores the calibration images by every method, for a new model or again for a fitted one."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from ..calibration.conformal import MAP_PEAK, Calibration, Scores
from ..calibration.fingerprints import fingerprints, refuse_if_known
from ..calibration.grouping import Groups, Indices, group_images, number_groups
from ..calibration.splits import split_for_calibration
from ..data import Images, read_whole
from ..data.subset import Subset
from ..detection.model import Model
from ..runtime.options import DEFAULT_ALPHA
from ..runtime.progress import progress_bar
from .joint import fit_joint


def calibration_scores(model: Model, images: Subset) -> dict[str, Scores]:
    """What `Calibration.scores` holds, in the order of the images."""
    if not len(images):
        return {}
    with progress_bar() as bar:
        task = bar.add_task("Calibrating", total=2 * len(images))

        def measure(batch: Tensor) -> Tensor:
            bar.advance(task, len(batch))
            found = model.joint.explain(batch)
            return torch.column_stack([found.scores, -found.maps.amax((1, 2)), -found.surprises])

        names = ["joint", MAP_PEAK, *model.joint.names]
        scores = dict(zip(names, images.in_detail().map(measure).T, strict=True))
        for method in model.paper.methods if model.paper else ():
            scores[method] = images.map(model.scorers[method])
            bar.advance(task, len(images) / (len(model.scorers) - 1))
    return {name: values.cpu().numpy() for name, values in scores.items()}


def calibrated(model: Model, scores: dict[str, Scores], groups: Indices) -> Model:
    if not scores:
        return model
    ascending = {name: np.sort(values) for name, values in scores.items()}
    calibration = Calibration(ascending, len(np.unique(groups)))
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
    batch = read_whole(images, model.preprocessing)
    if not len(batch.pixels):
        raise ValueError("there are no images to calibrate on")
    everything = Subset.of(batch.pixels, model.device).shrunk(model.size)
    refuse_if_known(everything, model.known["vae"])
    labels = number_groups(groups, images, batch.names)
    grouping = group_images([everything], labels, model.seed, deduplicate=model.deduplicate)
    splits = split_for_calibration(everything, grouping, model.seed, refit=refit)
    if len(splits.reference):
        kinds, extractors = [type(kind) for kind in model.joint.kinds], model.joint.extractors
        joint = fit_joint(kinds, extractors, splits.reference, splits.held_out, model.seed).joint
        known = model.known | {"joint": fingerprints(splits.reference)}
        model = replace(model, joint=joint, known=known)
    else:
        refuse_if_known(everything, model.known["joint"])
    scores = calibration_scores(model, splits.calibration)
    return calibrated(model, scores, splits.calibration_groups)
