"""Prototypes of the usual images, and exemplars for the pictures that recur among them."""

import numpy as np
import torch

from ..calibration.grouping import Indices
from ..evidence.exemplars import Exemplars
from ..evidence.joint import Joint
from ..features import FeatureCache, Features

FEWEST_USUAL = 16  # images that do not recur; with fewer, the commonest picture is the usual one
MOST_BATCHES = 16  # that a recurring picture's mean is taken from


def with_prototypes(joint: Joint, reference: FeatureCache, pictures: Indices | None) -> Joint:
    """Gives `joint` its prototypes, and the mean of each recurring picture as an exemplar.

    A variant of a product may be too rare for the estimators, and would then take all false alarms.
    """
    private = {name for extractor in joint.extractors for name in extractor.private}
    needs = {name: None for kind in joint.kinds if not kind.learns for name in kind.needs}
    if not (names := reference.are_vectors(name for name in needs if name not in private)):
        return joint
    pictures = np.full(len(reference), -1) if pictures is None else pictures
    labels, counts = np.unique(pictures, return_counts=True)
    usual = -1 if np.count_nonzero(pictures < 0) >= FEWEST_USUAL else labels[counts.argmax()]
    features = {name: reference[name][pictures == usual] for name in names}
    exemplars = Exemplars.fit(features, len(joint.kinds)).to(reference.images.device)
    joint = joint.changed(exemplars=exemplars)
    if not len(rare := labels[(labels >= 0) & (labels != usual)]):
        return joint
    members: dict[int, list[Features]] = {label: [] for label in rare.tolist()}
    start = 0
    for batch in reference.batches(joint.needs):
        own = pictures[start : start + len(batch[names[0]])]
        start += len(own)
        for label in members.keys() & set(own.tolist()):
            if len(members[label]) < MOST_BATCHES:
                members[label].append({name: x[own == label] for name, x in batch.items()})
    for parts in filter(None, members.values()):
        mean = {name: torch.cat([x[name] for x in parts]).mean(0, True) for name in parts[0]}
        joint = joint.with_exemplars(mean)
    return joint
