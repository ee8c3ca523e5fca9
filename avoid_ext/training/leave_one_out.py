"""Fits `joint` to camera images, each of which both joins the memory banks and calibrates."""

from dataclasses import dataclass, replace

import numpy as np
import torch

from ..calibration.conformal import Scores
from ..calibration.grouping import Grouping, Indices
from ..calibration.same_part import merge_same_parts
from ..calibration.splits import check_enough
from ..data.subset import Subset
from ..evidence.joint import Joint
from ..features import DenseBackboneFeatures
from ..features.tiling import pooled
from .joint import Recipe, features_of, fit_joint
from .variations import Variations

MOST_PIXELS = 1000 * 448**2  # of all variations together, after any enlargement
SAME_PART_CELLS = 3


@dataclass(frozen=True)
class LeftOut:
    """`scores` are those of the images at `indices`, each by a `joint` without its group."""

    joint: Joint
    indices: Indices
    groups: Indices
    scores: dict[str, Scores]


def usable_images(recipe: Recipe, grouping: Grouping, own: Indices) -> Indices:
    """One of each picture among `own`, shuffled, so that the first few are a fair sample."""
    indices = grouping.one_of_each_picture(own)
    check_enough("fitting", _fewest(recipe), len(indices), len(own))
    if (groups := len(np.unique(grouping.group[indices]))) < 2:
        raise ValueError(f"at least 2 groups are needed, got {groups}")
    return np.random.default_rng(recipe.seed).permutation(indices)


def fit_leaving_out(
    recipe: Recipe,
    images: Subset,
    own: Indices,
    grouping: Grouping,
    area: float,
    most_pixels: float = MOST_PIXELS,
    *,
    deduplicate: bool,
) -> LeftOut:
    """Takes as many of the images at `own` as `most_pixels` allows, at `area` pixels each.

    Near-copies may show something that their original does not. So they fill any room that is left
    in the memory banks, but do not calibrate.
    """
    indices, groups = usable_images(recipe, grouping, own), grouping.group
    room = int(min(most_pixels, MOST_PIXELS) / area)
    variations = Variations.choose(images.select(indices), recipe.tolerance, area)
    variations = replace(variations, count=min(variations.count, max(1, room // len(indices))))
    spare = min(max(0, room - variations.count * len(indices)), 4 * len(indices))
    copies = np.random.default_rng(recipe.seed).permutation(np.setdiff1d(own, indices))[:spare]
    second_group = int(np.argmax(groups[indices] != groups[indices[0]]))
    indices = indices[: max(room, _fewest(recipe), second_group + 1)]
    first, further = variations.make(images.select(indices), images.select(copies), recipe.seed)
    sources = np.concatenate([indices.repeat(variations.count - 1), copies])
    normal = features_of(recipe, further, groups[sources], first, groups[indices])
    # To a filter bank, two parts in one pose are as alike as two pictures of one part.
    if (
        deduplicate
        and any(isinstance(x, DenseBackboneFeatures) for x in recipe.extractors)
        and any("patches" in kind.needs for kind in recipe.kinds)
    ):
        coarse = [pooled(one[None], SAME_PART_CELLS) for one in normal.validation.maps("patches")]
        renamed = np.arange(groups.max() + 1) + groups.max() + 1
        renamed[groups[indices]] = merge_same_parts(torch.cat(coarse).flatten(1), groups[indices])
        groups = renamed[groups]
        normal.reference.groups = torch.from_numpy(groups[sources])
        normal.validation.groups = torch.from_numpy(groups[indices])
    fit = fit_joint(recipe, normal)
    return LeftOut(fit.joint, indices, groups[indices], fit.validation_scores())


def _fewest(recipe: Recipe) -> int:
    return max(kind.fewest_images for kind in recipe.kinds)
