"""Scores the calibration images by every method, for a new model or again for a fitted one."""

from dataclasses import replace

import numpy as np
from torch import Tensor

from ..calibration.conformal import Calibration, Scores
from ..calibration.fingerprints import fingerprints, refuse_if_known
from ..calibration.grouping import Groups, Indices, group_images, number_groups
from ..calibration.splits import split_for_calibration
from ..calibration.thresholds import default_alpha
from ..data import Images
from ..data.subset import Subset
from ..detection.model import Model
from ..runtime.progress import progress_bar
from .joint import Recipe, calibration_columns, calibration_names, fit_on_splits


def joint_scores(model: Model, images: Subset) -> dict[str, Scores]:
    """What `Calibration.scores` holds for `joint`, in the order of the images."""
    if not len(images):
        return {}
    with progress_bar() as bar:
        task = bar.add_task("Calibrating", total=len(images))

        def measure(batch: Tensor) -> Tensor:
            found = model.joint.explain(batch)
            bar.advance(task, len(batch))
            return calibration_columns(found.scores, found.maps.amax((1, 2)), found.surprises)

        columns = images.map(measure, views=True).T.cpu().numpy()
    return dict(zip(calibration_names(model.joint), columns, strict=True))


def paper_scores(model: Model, images: Subset) -> dict[str, Scores]:
    methods = model.paper.methods if model.paper and len(images) else ()
    with progress_bar() as bar:
        tracked = bar.track(methods, description="Calibrating the paper's scores")
        return {method: images.map(model.scorers[method]).cpu().numpy() for method in tracked}


def calibrated(model: Model, scores: dict[str, Scores], groups: Indices) -> Model:
    if not scores:
        return model
    ascending = {name: np.sort(values) for name, values in scores.items()}
    calibration = Calibration(ascending, len(np.unique(groups)))
    alpha = default_alpha(calibration, "joint")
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
    everything, names = Subset.read(images, model.preprocessing, model.size, model.device)
    if not len(everything):
        raise ValueError("there are no images to calibrate on")
    refuse_if_known(everything, model.known["vae"])
    labels = number_groups(groups, images, names)
    grouping = group_images([everything], labels, model.seed, deduplicate=model.deduplicate)
    splits = split_for_calibration(everything, grouping, model.seed, refit=refit)
    if len(splits.reference):
        joint = fit_on_splits(Recipe.of(model), splits).joint
        known = model.known | {"joint": fingerprints(splits.reference)}
        model = replace(model, joint=joint, known=known)
    else:
        refuse_if_known(everything, model.known["joint"])
    scores = joint_scores(model, splits.calibration) | paper_scores(model, splits.calibration)
    return calibrated(model, scores, splits.calibration_groups)
