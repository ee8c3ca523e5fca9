"""Scores the calibration images by every method."""

from dataclasses import replace

import numpy as np
from torch import Tensor

from ..calibration.conformal import Calibration, Scores, without_failures
from ..calibration.fingerprints import fingerprints
from ..calibration.grouping import Indices
from ..calibration.repeats import SAMPLE, spacing
from ..calibration.thresholds import default_alpha
from ..data.subset import Subset
from ..detection.model import Model
from ..runtime.progress import progress_bar
from .joint import calibration_columns, calibration_names

ALL_ALIKE = (
    "the images are all alike as the model reads them, so it could flag nothing; check that they "
    "are not blank, and that any region takes in the part that varies"
)


def joint_scores(model: Model, images: Subset) -> dict[str, Scores]:
    """What `Calibration.scores` holds for `joint`, in the order of the images."""
    if not len(images):
        return {}
    with progress_bar() as bar:
        task = bar.add_task("Calibrating", total=len(images))

        def measure(batch: Tensor) -> Tensor:
            found = model.joint.explain(batch)
            bar.advance(task, len(batch) * images.processes.size)
            return calibration_columns(found.scores, found.maps.amax((1, 2)), found.surprises)

        columns = images.map(measure, views=True).T.cpu().numpy()
    return dict(zip(calibration_names(model.joint), columns, strict=True))


def paper_scores(model: Model, images: Subset) -> dict[str, Scores]:
    methods = model.paper.methods if model.paper and len(images) else ()
    with progress_bar() as bar:
        tracked = bar.track(methods, description="Calibrating the paper's scores")
        return {method: images.map(model.scorers[method]).cpu().numpy() for method in tracked}


def calibration_of(
    scores: dict[str, Scores], images: Subset, groups: Indices, *, approximate: bool = False
) -> Calibration | None:
    """`scores` are those of `images`; the paper's may be of others."""
    if not scores:
        return None
    ascending = {name: np.sort(without_failures(name, values)) for name, values in scores.items()}
    apart = spacing(images.select(slice(SAMPLE)).batches())
    return Calibration(ascending, len(np.unique(groups)), apart, approximate)


def calibrated(model: Model, calibration: Calibration | None, images: Subset) -> Model:
    """`images` are remembered, so that they are not counted again."""
    if calibration is None:
        return model
    normal, may_tie = calibration.of("joint"), all(kind.mostly_zero for kind in model.joint.kinds)
    if len(normal) > 1 and normal[0] == normal[-1] and not may_tie:
        raise ValueError(ALL_ALIKE)
    alpha = default_alpha(calibration, "joint")
    summary = replace(
        model.summary,
        calibration=len(calibration),
        calibration_groups=calibration.groups,
        alpha=alpha,
        smallest_alpha=calibration.smallest_alpha,
        false_alarm_range=calibration.false_alarm_range(alpha),
    )
    if tuning := summary.tuning:
        below = int(np.count_nonzero(calibration.of("joint") < tuning.threshold))
        tuning = replace(tuning, normal=len(calibration), normal_flagged=below)
    known = model.known | {"calibration": fingerprints(images, model.known.get("calibration"))}
    return replace(
        model, calibration=calibration, summary=replace(summary, tuning=tuning), known=known
    )
