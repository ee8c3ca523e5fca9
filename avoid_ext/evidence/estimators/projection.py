"""Linear maps that put features on comparable scales."""

from collections import Counter
from collections.abc import Iterator
from itertools import chain

import torch
from torch import Tensor

from ...models.linear import linear

SMALLEST_VARIANCE = 1e-8
RESIDUAL_SAMPLE = 1 << 16  # rows


def principal_axes(points: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """The mean [F] and a projection [count, F] that half-whitens: it divides each axis by the
    fourth root of its variance, so the main ones count for more but do not drown the rest."""
    centre = points.mean(0)
    variances, axes = _shrunk(scatter(points - centre), len(points), 1e-3)
    return centre, (axes * variances**-0.25)[:, -count:].T.float().contiguous().to(points.device)


def whitened_left_out(
    residuals: Iterator[tuple[int, Tensor]], groups: list[int]
) -> tuple[Tensor, dict[int, Tensor]]:
    """A whitener from the first images' residuals, and every image's whitened lengths.

    An image's own residuals would shorten themselves, so its group is left out of its whitener too,
    unless that group alone fills the sample.
    """
    sample: list[tuple[int, Tensor]] = []
    scatters: dict[int, Tensor] = {}
    counts = Counter[int]()
    for index, rows in residuals:
        sample.append((index, rows))
        scatters[groups[index]] = scatter(rows) + scatters.get(groups[index], 0)
        counts[groups[index]] += len(rows)
        if counts.total() >= RESIDUAL_SAMPLE:
            break
    total = torch.stack(list(scatters.values())).sum(0)
    whitener, lengths = whitening(total, counts.total()), {}
    for index, rows in chain(sample, residuals):
        own, used = counts[groups[index]], whitener
        if 0 < own < RESIDUAL_SAMPLE / 2:
            used = whitening(total - scatters[groups[index]], counts.total() - own)
        lengths[index] = linear(rows, used.to(rows.device)).norm(dim=1).cpu()
    return whitener.to(sample[0][1].device), lengths


def whitening(total: Tensor, count: int) -> Tensor:
    """[F, F], from the `scatter` of `count` residuals, whose squared length it makes about one."""
    variances, axes = _shrunk(total, count, 0.02)
    return (axes * (len(variances) * variances).rsqrt()).T.float().contiguous()


def scatter(rows: Tensor) -> Tensor:
    """The sum of their outer products, in float64 on the CPU, since not every device has that."""
    columns = rows.T.contiguous()
    return linear(columns, columns).cpu().double()


def _shrunk(total: Tensor, count: int, share: float) -> tuple[Tensor, Tensor]:
    """Ascending variances and their axes. Few rows underrate the small ones, so more is added."""
    variances, axes = torch.linalg.eigh(total / max(count, 1))
    added = (share + len(total) / max(count, 1)) * variances.mean().clamp(min=0)
    return variances.clamp(min=0) + added + SMALLEST_VARIANCE, axes
