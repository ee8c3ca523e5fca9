"""Finds camera images that show one physical part, as its several exposures do.

Their thumbnails differ too much to be near-copies, but each would vouch for the others' marks when
it is left out, and the threshold would then be too strict for new parts.
"""

import numpy as np
import torch
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from torch import Tensor

from .grouping import Indices

NEIGHBOUR = 8  # a part may have up to so many images; a product with more is not taken for one
SAME_PART = 0.7  # of the distance to that neighbour
FEWEST_GROUPS = 3


def merge_same_parts(descriptors: Tensor, groups: Indices) -> Indices:
    """Joins the groups of images [N, F] that are far closer to each other than to the rest."""
    distances = torch.cdist(descriptors, descriptors).fill_diagonal_(torch.inf)
    radius = distances.kthvalue(min(NEIGHBOUR, max(1, len(groups) // 2))).values
    pairs = (distances < SAME_PART * radius.minimum(radius[:, None])).nonzero().T.numpy()
    links = np.ones(pairs.shape[1], bool), tuple(groups[pairs])
    merged = connected_components(coo_array(links, shape=(groups.max() + 1,) * 2), False)[1][groups]
    return np.asarray(merged, np.intp) if len(np.unique(merged)) >= FEWEST_GROUPS else groups
