"""Clusters that all have several members, so that no centroid stands for one image."""

import torch
from torch import Tensor

POWER_STEPS = 4


def balanced_clusters(points: Tensor, fewest: int, rows: Tensor | None = None) -> list[Tensor]:
    """Halves the points along their main axis until a half would have under `fewest` rows."""
    rows = torch.arange(len(points)) if rows is None else rows
    if len(rows) < 2 * fewest:
        return [rows]
    centred = points[rows] - points[rows].mean(0)
    along = centred @ centred[0]
    for _ in range(POWER_STEPS):
        along = centred @ torch.nn.functional.normalize(along @ centred, dim=0)
    halves = rows[along.argsort(stable=True)].tensor_split([len(rows) // fewest // 2 * fewest])
    return [part for half in halves for part in balanced_clusters(points, fewest, half)]
