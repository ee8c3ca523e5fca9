"""Greedy k-centre coreset sampling: each pick is the point farthest from those picked before."""

import numpy as np
import torch
from torch import Tensor

from avoid_kernels import nearest_rows

from ...models.linear import linear

CANDIDATES = 1536  # compared all against all in each round


def nearest_squares(points: Tensor, bank: Tensor) -> Tensor:
    """[N, F] and [M, F] -> [N], the squared distance to the nearest row of `bank`."""
    nearest = nearest_rows(points, bank, -0.5 * bank.square().sum(1))
    return bank[nearest].sub_(points).square_().sum(1)


def greedy_coreset(points: Tensor, count: int, first: int = 0) -> Tensor:
    """The indices of `count` of the points [N, F], in the order of picking.

    A pick can only lower other points' distances. So the farthest few points decide the next picks
    among themselves, until they fall below the best of the rest, and one matrix product then
    updates every point for hundreds of picks. The result is that of picking one at a time.
    """
    count = min(count, len(points))
    picks, fresh = [first], [first]
    nearest = torch.full_like(points[:, 0], torch.inf)
    while len(picks) < count:
        nearest = nearest.minimum(nearest_squares(points, points[fresh]))
        nearest[fresh] = -1
        farthest = nearest.topk(min(CANDIDATES, len(points) - len(picks)))
        candidates, distances = points[farthest.indices], farthest.values.cpu().numpy()
        squares = candidates.square().sum(1)
        between = (squares[:, None] + linear(-2 * candidates, candidates, squares)).clamp(min=0)
        rows, floor, chosen = between.cpu().numpy(), distances[-1], list[int]()
        while len(picks) + len(chosen) < count and distances[best := distances.argmax()] >= floor:
            chosen.append(int(best))
            np.minimum(distances, rows[best], out=distances)
            distances[best] = -1
        fresh = farthest.indices[chosen].tolist()
        picks += fresh
    return torch.tensor(picks, device=points.device)
