"""`Detector.calibrate`: more images of the same source, or the first of a new one."""

from dataclasses import replace

import numpy as np

from ..calibration.conformal import Calibration, Scores
from ..calibration.fingerprints import are_known, fingerprints, refuse_if_known
from ..calibration.grouping import Grouping, Indices, group_images
from ..calibration.labels import Groups, Named, number_groups
from ..calibration.splits import FEWEST_IMAGES, check_enough, split_for_refitting
from ..data import Images, TrainingImages
from ..data.depth import Window
from ..data.subset import Subset
from ..data.training import TrainingSource, open_training
from ..detection.model import Model
from .calibration import calibrated, calibration_of, joint_scores, paper_scores
from .extractors import area_seen
from .joint import Recipe, fit_on_splits
from .leave_one_out import fit_leaving_out
from .new_source import (
    FEWEST,
    LEAK,
    PROBE,
    has_drifted,
    is_new_source,
    is_other_depth,
    new_window,
    refuse_copies,
    refuse_strays,
)

POOLED = "The latest calibration images are like the earlier ones, and have joined them."
REPLACED = "The latest calibration images have replaced the earlier ones and any tuned threshold."
REFITTED = "The source had changed, so joint was fitted anew, without earlier updates or tuning."


def recalibrate(
    model: Model, images: Images, groups: Groups, *, refit: bool, comparable: bool
) -> Model:
    """`comparable`: the model still scores as it did when it was last calibrated."""
    with open_training(images) as source:
        if refit and is_other_depth(model, source):
            model = _with_window(model, source, source.survey.levels.window())
        data, new = _read(model, source)
        refuse_if_known(new, model.known["vae"], LEAK)
        probe = np.random.default_rng(model.seed).permutation(new.indices)[:PROBE]
        probed = joint_scores(model, data.images.select(probe))
        changed = refit and is_new_source(model, probed)
        if changed and (window := new_window(model, source)):
            model = _with_window(model, source, window)
            (data, new), probe, probed = _read(model, source), probe[:0], {}
    labels = number_groups(groups, [Named.of(images, data)])
    labels = None if labels is None else np.unique(labels[new.indices], return_inverse=True)[1]
    grouping = group_images(
        [new],
        labels,
        model.seed,
        deduplicate=model.deduplicate,
        any_exposure=model.tolerance.light > 0,
    )
    everything = np.arange(len(new))
    pictures = grouping.count_pictures(everything)
    check_enough("calibrating", FEWEST, pictures, len(new))
    if changed and (model.summary.left_out or pictures >= FEWEST_IMAGES):
        return _noting(_refitted(_forgetting(model), new, grouping), REFITTED)

    refuse_if_known(new, model.known["joint"], LEAK)
    chosen = np.random.default_rng(model.seed).permutation(grouping.without_copies(everything))
    scores = _joint_scores(model, data.images, new.indices[chosen], probe, probed)
    if comparable and model.calibration:
        refuse_copies(model.calibration, scores["joint"])
        if refit and not changed:
            names = [data.names[index] for index in new.indices[chosen]]
            refuse_strays(model.calibration, scores["joint"], names)
    scores |= paper_scores(model, new.select(chosen))
    had_calibration = model.calibration is not None
    earlier = model.calibration if refit and comparable and not changed else None
    if earlier is None or has_drifted(earlier, scores["joint"]):
        model, earlier = _forgetting(model), None
    else:
        unused = ~are_known(new.select(chosen), model.known.get("calibration"))
        chosen, scores = chosen[unused], {name: x[unused] for name, x in scores.items()}
        if not len(chosen):
            return model
    calibration = calibration_of(scores, new.select(chosen), grouping.group[chosen])
    model = calibrated(model, _pooled(earlier, calibration), new.select(chosen))
    return _noting(model, POOLED if earlier else REPLACED) if had_calibration else model


def _read(model: Model, source: TrainingSource) -> tuple[TrainingImages, Subset]:
    """Also returns those that `update` has not added, since they were not drawn at random."""
    shape = model.preprocessing
    data = source.read(model.size, replace(shape, channels=1, keeps_colour=False), shape.channels)
    data = replace(data, images=replace(data.images, device=model.device))
    new = data.images.select(~are_known(data.images, model.known.get("added")))
    if len(new) < FEWEST:
        others = " that update() has not added" if len(new) < len(data.images) else ""
        raise ValueError(
            f"calibrating needs at least {FEWEST} images{others}, and got {len(new)}; to make a "
            "few images count as normal, use update() (calibrate --add)"
        )
    return data, new


def _noting(model: Model, note: str) -> Model:
    kept = [x for x in model.summary.notes if x not in (POOLED, REPLACED, REFITTED)]
    return replace(model, summary=replace(model.summary, notes=(*kept, note)))


def _with_window(model: Model, source: TrainingSource, window: Window | None) -> Model:
    depths = tuple(sorted(source.survey.depths))
    return replace(model, preprocessing=replace(model.preprocessing, window=window, depths=depths))


def _forgetting(model: Model) -> Model:
    """Without the earlier calibration's images and the threshold tuned on them."""
    known = {name: model.known[name] for name in model.known if name != "calibration"}
    return replace(model, known=known, summary=replace(model.summary, tuning=None))


def _refitted(model: Model, images: Subset, grouping: Grouping) -> Model:
    recipe, everything = Recipe.of(model), np.arange(len(images))
    if model.summary.left_out:
        area = area_seen(recipe.extractors, model.preprocessing)
        left_out = fit_leaving_out(
            recipe, images, everything, grouping, area, deduplicate=model.deduplicate
        )
        fitted = used = images.select(left_out.indices)
        model = replace(model, joint=left_out.joint)
        scores, groups = left_out.scores, left_out.groups
    else:
        splits = split_for_refitting(images, grouping, model.seed)
        fitted, used, groups = splits.reference, splits.calibration, splits.calibration_groups
        model = replace(model, joint=fit_on_splits(recipe, splits).joint)
        scores = joint_scores(model, used)
    approximate = bool(model.summary.left_out)
    calibration = calibration_of(
        scores | paper_scores(model, used), used, groups, approximate=approximate
    )
    known = {name: x for name, x in model.known.items() if name != "added"}
    known["joint"] = fingerprints(fitted)
    if "all" in known:
        known["all"] = fingerprints(fitted, known["all"])
    summary = replace(model.summary, added=0, left_out=len(used) if approximate else 0)
    if approximate:
        summary = replace(
            summary, images=len(images), duplicates=grouping.count_duplicates(len(images))
        )
    return calibrated(replace(model, known=known, summary=summary), calibration, used)


def _joint_scores(
    model: Model, images: Subset, wanted: Indices, probe: Indices, probed: dict[str, Scores]
) -> dict[str, Scores]:
    """Of the images at `wanted`, without scoring again those that were probed."""
    rest = np.setdiff1d(wanted, probe)
    parts = [part for part in (probed, joint_scores(model, images.select(rest))) if part]
    place = np.empty(len(images), np.intp)
    place[np.concatenate([probe, rest])] = np.arange(len(probe) + len(rest))
    return {name: np.concatenate([x[name] for x in parts])[place[wanted]] for name in parts[0]}


def _pooled(earlier: Calibration | None, new: Calibration | None) -> Calibration | None:
    if earlier is None or new is None:
        return new
    scores = {
        name: np.sort(np.concatenate([earlier.scores.get(name, values[:0]), values]))
        for name, values in new.scores.items()
    }
    return replace(
        new, scores=scores, groups=earlier.groups + new.groups, approximate=earlier.approximate
    )
