"""`Detector.update`: more normal images, with no training and no change to the calibration."""

from dataclasses import replace

import numpy as np
import torch
from torch import nn

from ..calibration.fingerprints import fingerprints
from ..data import Images
from ..data.subset import Subset
from ..data.tolerance import NO_TOLERANCE
from ..detection.model import Model
from ..evidence.base import NormalFeatures
from ..evidence.joint import Joint
from .joint import Recipe, cached_scores, features_of
from .variations import MOST_VARIATIONS, Variations

AT_ONCE = {"thumbnails": 256, "camera": 8}  # images
ORDINARY = 0.25  # an image with a higher p-value has nothing to teach


@torch.no_grad()
def updated(model: Model, images: Images) -> Model:
    everything, *_ = Subset.read(images, model.preprocessing, model.size, model.device)
    if not len(everything):
        raise ValueError("there are no images to add")
    recipe, joint = Recipe.of(model), model.joint
    step = AT_ONCE["camera" if model.preprocessing.areas else "thumbnails"]
    for first in range(0, len(everything), step):
        some = everything.select(slice(first, first + step))
        plain = _features(recipe, some.select(slice(0)), some).validation
        scores = cached_scores(joint, plain).numpy()
        novel = np.arange(len(some))
        if model.calibration is not None:
            novel = np.flatnonzero(model.calibration.p_values("joint", scores) <= ORDINARY)
        if len(novel):
            further = _features(recipe, _variations(recipe, some.select(novel)), some)
            joint = _learned(joint, replace(further, validation=plain.select(novel)))
    known = model.known | {"added": fingerprints(everything, model.known.get("added"))}
    summary = replace(model.summary, added=len(known["added"]))
    return replace(model, joint=joint, known=known, summary=summary)


def _features(recipe: Recipe, reference: Subset, validation: Subset) -> NormalFeatures:
    each = np.arange(len(reference)), np.arange(len(validation))
    return features_of(recipe, reference, each[0], validation, each[1])


def _variations(recipe: Recipe, images: Subset) -> Subset:
    """So that the images' like passes too, however it lies."""
    if recipe.tolerance == NO_TOLERANCE:
        return images.select(slice(0))
    variations = Variations(recipe.tolerance, recipe.tolerance, MOST_VARIATIONS)
    return variations.make(images, images.select(slice(0)), recipe.seed)[1]


def _learned(joint: Joint, normal: NormalFeatures) -> Joint:
    kinds = nn.ModuleList(kind.updated(normal) for kind in joint.kinds)
    joint = joint.changed(kinds=kinds).to(normal.validation.images.device)
    for features in normal.validation.batches(joint.needs) if joint.exemplars else ():
        joint = joint.with_exemplars(features)
    return joint
