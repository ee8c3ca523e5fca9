"""Finds copies and near-copies, such as the frames of a video, in time linear in the images.

"Near" is relative to the data. Two images are linked when they are far closer to each other than
either is to its closest few percent of the set. A picture that recurs, such as an idle belt or one
of the products before a fixed camera, is no duplicate: it will recur among new images too, so each
time that it appears counts.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from torch import Tensor
from torch.nn import functional

from ..data.subset import Subset

THUMBNAIL_VALUES = 200  # coarse enough that a shift of one pixel changes little
REFERENCES = 512
NEIGHBOURHOOD = 0.03  # above 1 / 100, the share of one image's copies in the smallest usable set
ANY_PAIR = 0.25  # of the neighbourhood's radius
ADJACENT_PAIR = 0.75  # the same for neighbours in the input's order, as frames are
ACROSS_SETS = 0.4  # the same between training and calibration images, where a miss costs more
SAME_PICTURE = 0.4  # the same for an image of a scene to count as a copy, not as a new image
CERTAIN_PAIR = 0.04  # of the median distance; for images whose copies fill their neighbourhood
RECURRING_SHARE, RECURRING_COPIES = 0.05, 30  # a picture with more of both recurs
# A rarer one recurs if it comes back after other images, or is common, before a fixed camera. That
# shows in a large share of the images being about as close to their neighbours as its copies are.
VARIANT_SHARE, VARIANT_COPIES, RETURNS = 0.02, 12, 3
CROWDED_SHARE, CROWDED_RATIO = 0.3, 3.0
BLOCK = 1024  # images compared all against all
TREES = 3  # random ways to divide the set into blocks
LINKS = 8  # nearest images tried for each; more would only join what is already joined


@dataclass(frozen=True)
class Duplicates:
    """Each array is [N].

    Attributes:
        original: the index of the earlier image that this one repeats, or its own.
        scene: a label shared by images that a chain of near-copies connects.
        picture: like `original`, but a recurring picture's exact copies share it too.
        recurring: the label of the recurring picture that the image shows, or -1.
    """

    original: NDArray[np.intp]
    scene: NDArray[np.intp]
    picture: NDArray[np.intp]
    recurring: NDArray[np.intp]


def find_duplicates(
    sets: Sequence[Subset], generator: torch.Generator, any_exposure: bool
) -> Duplicates:
    """Searches the sets as one, laid end to end. With `any_exposure`, brightness is ignored."""
    thumbnails = _thumbnails(sets, any_exposure)
    radius, wider, median = _neighbourhoods(thumbnails, generator)
    certain, first_set = CERTAIN_PAIR * median, len(sets[0])

    def linked(pairs: Tensor, ratio: float) -> Tensor:
        across = (pairs < first_set).sum(0) == 1
        limit = (ratio * radius[pairs].amin(0)).clamp(min=certain)
        limit = limit.maximum(across * ACROSS_SETS * wider[pairs].amin(0))
        return pairs[:, (thumbnails[pairs[0]] - thumbnails[pairs[1]]).norm(dim=1) <= limit]

    everything = torch.arange(len(thumbnails))
    adjacent = torch.stack([everything[:-1], everything[1:]])
    links = [linked(pairs, ADJACENT_PAIR) for pairs in adjacent.split(BLOCK, dim=1)]
    limits = (ANY_PAIR * radius if len(sets) == 1 else ACROSS_SETS * wider).clamp(min=certain)
    for _ in range(TREES if len(thumbnails) > BLOCK else 1):
        for block in _blocks(thumbnails, everything, generator):
            links.append(linked(_near_pairs(thumbnails, block, limits), ANY_PAIR))

    ends = torch.cat(links, dim=1).numpy()
    graph = coo_array((np.ones(ends.shape[1], bool), tuple(ends)), shape=(len(thumbnails),) * 2)
    scene = connected_components(graph, directed=False)[1].astype(np.intp)
    reach = (SAME_PICTURE * radius).clamp(min=2 * certain)
    original = _originals(thumbnails.numpy(), scene, reach.numpy())

    recurs = _recurs(thumbnails, original, radius, certain)
    labels, recurring = np.where(recurs, original, -1), np.flatnonzero(recurs)
    original[recurring], scene[recurring] = recurring, len(scene) + recurring
    picture, first_with = original.copy(), dict[int, int]()
    for index in recurring.tolist():
        picture[index] = first_with.setdefault(hash(thumbnails[index].numpy().tobytes()), index)
    return Duplicates(original, scene, picture, labels)


def _recurs(
    thumbnails: Tensor, original: NDArray[np.intp], radius: Tensor, certain: float
) -> NDArray[np.bool_]:
    """[N], whether each image shows a picture that recurs."""
    count, copies = len(original), np.bincount(original, minlength=len(original))
    returns = np.bincount(original[np.diff(original, prepend=-1) != 0], minlength=count)
    repeated = np.flatnonzero(copies[original] > 1)
    apart = (thumbnails[repeated] - thumbnails[original[repeated]]).norm(dim=1).numpy()
    width = np.bincount(original[repeated], apart, count) / np.maximum(copies - 1, 1)
    reach = np.minimum(np.maximum(CROWDED_RATIO * width, certain), ANY_PAIR * radius.numpy())
    crowded = np.quantile(radius, CROWDED_SHARE) <= reach
    common = copies >= VARIANT_SHARE * count
    recurs = copies > max(RECURRING_COPIES, RECURRING_SHARE * count)
    recurs |= crowded & ((returns >= RETURNS) | (common & (copies >= VARIANT_COPIES // 2)))
    recurs |= common & (copies >= VARIANT_COPIES) & (returns >= RETURNS) & (width > 0)
    return np.asarray(recurs[original])


def _thumbnails(sets: Sequence[Subset], any_exposure: bool) -> Tensor:
    """[N, at most THUMBNAIL_VALUES], less their mean."""
    channels, height, width = sets[0].pixels.shape[1:]
    side = int((THUMBNAIL_VALUES / channels) ** 0.5)
    size = min(side, height), min(side, width)
    thumbnails = torch.empty(sum(map(len, sets)), channels, *size, dtype=torch.float32)
    filled = 0
    for batch in (batch for images in sets for batch in images.batches()):
        thumbnails[filled : filled + len(batch)] = functional.adaptive_avg_pool2d(
            batch.float(), size
        )
        filled += len(batch)
    if any_exposure:
        thumbnails /= thumbnails.mean((1, 2, 3), keepdim=True) + 0.1
    return thumbnails.sub_(thumbnails.mean(0)).flatten(1)


def _neighbourhoods(thumbnails: Tensor, generator: torch.Generator) -> tuple[Tensor, Tensor, float]:
    """Each image's distance to its closest few percent of the set, and to one image more, in case
    the set is so small that a copy fills them; and the median distance."""
    references = thumbnails[torch.randperm(len(thumbnails), generator=generator)[:REFERENCES]]
    rank = 2 + int(NEIGHBOURHOOD * len(references))
    ranks = [min(place, len(references)) - 1 for place in (rank, rank + 1)]
    radii = [
        torch.cdist(part, references).topk(ranks[1] + 1, largest=False).values[:, ranks]
        for part in thumbnails.split(BLOCK)
    ]
    radius, wider = torch.cat(radii).T
    return radius, wider, torch.cdist(references, references).median().item()


def _blocks(thumbnails: Tensor, indices: Tensor, generator: torch.Generator) -> Iterator[Tensor]:
    """Halves the set along random directions. Close images seldom part in every tree."""
    if len(indices) <= BLOCK:
        yield indices
        return
    ends = thumbnails[indices[torch.randint(len(indices), (2,), generator=generator)]]
    along = torch.cat([thumbnails[part] @ (ends[0] - ends[1]) for part in indices.split(8 * BLOCK)])
    order = indices[along.argsort(stable=True)]
    for half in order.tensor_split(2):
        yield from _blocks(thumbnails, half, generator)


def _near_pairs(thumbnails: Tensor, block: Tensor, limits: Tensor) -> Tensor:
    """Candidates [2, pairs]. Looking only at earlier images makes many copies one chain."""
    members = thumbnails[block]
    distances = torch.cdist(members, members)
    distances.masked_fill_(torch.ones_like(distances, dtype=torch.bool).triu_(), torch.inf)
    nearest = distances.topk(min(LINKS, len(block)), largest=False)
    rounding = 1e-3 * members.norm(dim=1)  # cdist subtracts squares
    limit = limits[block] + rounding
    rows, columns = (nearest.values <= limit[:, None]).nonzero().T
    return torch.stack([block[rows], block[nearest.indices[rows, columns]]])


def _originals(
    thumbnails: NDArray[np.float32], scene: NDArray[np.intp], reach: NDArray[np.float32]
) -> NDArray[np.intp]:
    """Walks each scene in order, and takes a new original whenever the picture has moved on."""
    original = np.arange(len(scene))
    earlier: dict[int, list[int]] = {}
    for index in np.flatnonzero(np.bincount(scene)[scene] > 1).tolist():
        known = earlier.setdefault(scene[index], [])
        recent = known[-REFERENCES:]
        distances = np.linalg.norm(thumbnails[recent] - thumbnails[index], axis=1)
        if recent and distances.min() <= reach[index]:
            original[index] = recent[distances.argmin()]
        else:
            known.append(index)
    return original
