"""Scores every image by a model that has seen neither it, its copies, nor the likely outliers."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch

from ..calibration.conformal import Scores
from ..calibration.grouping import Grouping, Indices
from ..data.subset import Subset
from ..evidence.base import NormalFeatures
from ..evidence.estimators.gaussian import RIDGE, trimmed_gaussian
from ..evidence.estimators.scaling import standardise
from ..evidence.joint import Explained, Joint
from ..features import FeatureCache, ImageStatistics
from ..training.joint import Recipe, cached_scores, fit_joint

FOLDS, ROUNDS = 3, 3
# The first models leave out the images whose texture is far from the bulk, by a Gaussian that a
# cluster of junk cannot capture. Later ones leave out what the models before put beyond a fence.
FIRST_TRIMMED, MOST_TRIMMED = 0.25, 0.2
TRIMMING_FENCE, FENCE = 2.5, 4.0
VALIDATION_SHARE = 0.3


@dataclass(frozen=True)
class CrossFit:
    """`cache` holds a sample of the distinct images, of which those at `core` taught the models."""

    images: Subset
    folds: Indices
    models: list[Joint]
    cache: FeatureCache
    core: Indices

    @classmethod
    @torch.no_grad()
    def of(cls, recipe: Recipe, images: Subset, grouping: Grouping, sample: Indices) -> "CrossFit":
        groups = grouping.group
        order = dict.fromkeys([*groups[sample].tolist(), *groups.tolist()])
        fold_of_group = np.empty(groups.max() + 1, np.intp)
        fold_of_group[list(order)] = np.arange(len(order)) % FOLDS
        folds, some = fold_of_group[groups], images.select(sample)
        extractors = dict.fromkeys(recipe.extractors, len(sample))
        cache = FeatureCache(extractors, recipe.framing, some, torch.from_numpy(groups[sample]))
        core, own = _bulk(some), folds[sample]
        for rounds_left in reversed(range(ROUNDS)):
            models = [_fit(recipe, cache, core[own[core] != fold]) for fold in range(FOLDS)]
            if rounds_left:
                scores = np.empty(len(sample), np.float32)
                for fold, model in enumerate(models):
                    rows = np.flatnonzero(own == fold)
                    scores[rows] = cached_scores(model, cache.select(rows))
                lowest = min(
                    fence(scores, TRIMMING_FENCE), float(np.quantile(scores, MOST_TRIMMED))
                )
                core = np.flatnonzero(scores >= lowest)
        return cls(images, folds, models, cache, core)

    @torch.no_grad()
    def explained(self) -> Iterator[tuple[Indices, Explained]]:
        """Each image once, with its index."""
        sample, size = self.cache.images.indices, self.images.pixels.shape[2:]
        others = np.setdiff1d(np.arange(len(self.images)), sample)
        for fold, model in enumerate(self.models):
            rows, rest = (
                np.flatnonzero(self.folds[sample] == fold),
                others[self.folds[others] == fold],
            )
            cached = (
                model.explain_features(x, size)
                for x in self.cache.select(rows).batches(model.needs)
            )
            fresh = map(model.explain, self.images.select(rest).view_batches())
            for indices, parts in ((sample[rows], cached), (rest, fresh)):
                for part in parts:
                    yield indices[: len(part.scores)], Explained(*(x.cpu() for x in part))
                    indices = indices[len(part.scores) :]


def fence(scores: Scores, deviations: float = FENCE) -> float:
    """The score that is so many standard deviations out, for the logarithm of the total surprise.

    Junk lies in the upper part of the totals, so their scale is read from the middle.
    """
    low, median, high = np.quantile(np.log1p(-scores.astype(float).clip(max=0)), [0.2, 0.45, 0.7])
    return float(-np.expm1(median + deviations * (high - low) / 1.37))  # that range of a Gaussian


def _bulk(images: Subset) -> Indices:
    texture = images.map(lambda batch: ImageStatistics(size=None)(batch)["texture"]).cpu()
    return np.flatnonzero(trimmed_gaussian(standardise(texture)[2], RIDGE, FIRST_TRIMMED)[2])


def _fit(recipe: Recipe, cache: FeatureCache, rows: Indices) -> Joint:
    if len(cache.groups[rows].unique()) < 2:
        raise ValueError("too many of the images are near-copies of one another to audit them")
    leave_out = all(kind.leaves_out for kind in recipe.kinds)
    validation, reference = np.split(
        rows, [len(rows) if leave_out else int(VALIDATION_SHARE * len(rows))]
    )
    normal = NormalFeatures(
        cache.select(reference), cache.select(validation), recipe.seed, recipe.tolerance
    )
    return fit_joint(recipe, normal).joint
