"""Finds the training images that the user should check: the least normal, and the repeated."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch

from ..calibration.conformal import Scores
from ..calibration.grouping import Indices
from ..data.subset import Subset
from ..detection.summary import Summary
from .joint import JointFit, cached_scores

NAMED = 10


def screened(
    summary: Summary,
    fit: JointFit,
    images: Subset,
    names: Sequence[str],
    count: int,
    calibration: tuple[Subset, dict[str, Scores]],
) -> Summary:
    """Examines `count` of the images, evenly spread, by the supporting kinds of evidence.

    The primary kinds have most of the images in their memory banks. Where there are no others,
    the validation images alone are examined.
    """
    validation, judge = fit.normal.validation, fit.supporting
    scores = np.full(len(images), np.nan, np.float32)
    if judge is None:
        known = torch.from_numpy(fit.validation_scores()["joint"])
        examined = validation.images.indices[: len(known)]
        scores[examined] = known
    else:
        examined = np.linspace(0, len(images) - 1, count).round().astype(np.intp)
        for cache in (fit.normal.reference, validation):
            known = cached_scores(judge, cache)
            scores[cache.images.indices[: len(known)]] = known
        calibrated, by_name = calibration
        if len(calibrated) and calibrated.pixels is images.pixels:
            surprises = torch.from_numpy(np.stack([-by_name[name] for name in judge.names], 1))
            scores[calibrated.indices] = judge.fusion(surprises.to(images.device)).cpu()
        if len(rest := examined[np.isnan(scores[examined])]):
            scores[rest] = images.select(rest).map(judge).cpu()
    return with_lowest(summary, examined, scores[examined], names)


def with_lowest(
    summary: Summary, indices: Indices, scores: Scores, names: Sequence[str]
) -> Summary:
    lowest = scores.argsort(kind="stable")[:NAMED]
    oddest = tuple((names[int(indices[place])], float(scores[place])) for place in lowest)
    return replace(summary, examined=len(indices), oddest=oddest)


def with_recurring(summary: Summary, pictures: Indices, names: Sequence[str]) -> Summary:
    """`pictures` is `Grouping.recurring`."""
    labels, counts = np.unique(pictures[pictures >= 0], return_counts=True)
    if not len(labels):
        return summary
    commonest = np.argsort(-counts, kind="stable")[:NAMED]
    which = f"{len(labels):,} pictures that recur" if len(labels) > 1 else "one picture that recurs"
    note = (
        f"{counts.sum():,} images show {which}, and were counted as normal every time, as suits a "
        "product or an idle belt. If such a picture is a placeholder, remove its copies and fit "
        "again; the audit command lists them."
    )
    recurring = tuple((names[int(labels[at])], int(counts[at])) for at in commonest)
    return replace(summary, recurring=recurring, notes=(*summary.notes, note))
