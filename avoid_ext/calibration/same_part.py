"""Finds camera images that show one physical part, as its several exposures do.

Their thumbnails differ too much to be near-copies, but each would vouch for the others' marks when
it is left out, and the threshold would then be too strict for new parts.
"""

import numpy as np
import torch
from torch import Tensor

from .grouping import Indices

NEIGHBOUR = 8  # a part may have up to so many images; a product with more is not taken for one
SAME_PART = 0.7  # of the distance to that neighbour
FEWEST_GROUPS = 3


def merge_same_parts(descriptors: Tensor, groups: Indices) -> Indices:
    """Joins the groups of images [N, F] that are far closer to each other than to the rest.

    The linkage is complete, so that parts in similar poses do not form a chain.
    """
    distances = torch.cdist(descriptors, descriptors).fill_diagonal_(torch.inf)
    radius = distances.kthvalue(min(NEIGHBOUR, max(1, len(groups) // 2))).values
    ratios = (distances / radius.minimum(radius[:, None])).numpy()
    close, merged = ratios < SAME_PART, groups.copy()
    pairs = np.argwhere(np.triu(close))
    for pair in pairs[ratios[tuple(pairs.T)].argsort(kind="stable")]:
        first, second = (merged == name for name in merged[pair])
        if close[np.ix_(first, second)].all():
            merged[second] = merged[pair[0]]
    merged = np.unique(merged, return_inverse=True)[1]
    return merged if merged.max() + 1 >= FEWEST_GROUPS else groups
