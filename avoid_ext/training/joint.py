"""Learns what normal images are like, for the `joint` score."""

import torch
from torch import nn

from ..scorers.base import chunks
from ..scorers.joint import Description, Normality, describe
from ..scorers.joint.description import local_costs
from ..scorers.joint.evidence import ONE_SIDED
from .estimators import (
    fit_cost_map,
    fit_expectation,
    fit_gaussian,
    fit_mixture,
    fit_neighbours,
    fit_surprise,
)
from .subset import Subset

MAP_IMAGES = 256


@torch.no_grad()
def fit_normality(vae: nn.Module, reference: Subset, held_out: Subset, seed: int) -> Normality:
    """Fits densities and neighbours to `reference`, and how far normal images stray to `held_out`.

    The VAE may have been trained on `reference`: no likelihood of those images is used.
    """
    known, fresh = _describe(vae, reference), _describe(vae, held_out)
    normality = Normality()
    normality.texture = fit_mixture(known.texture, seed)
    normality.outline = fit_gaussian(known.outline, ridge=1e-2)
    normality.outline_neighbours = fit_neighbours(known.outline)
    normality.content_neighbours = fit_neighbours(known.latent)
    normality.expectation, residuals = fit_expectation(fresh.texture, normality.measure(fresh))
    normality.tone = fit_gaussian(residuals[:, ONE_SIDED:])
    normality.surprise = fit_surprise(normality.oddness(fresh.texture, residuals))

    normality.costs = fit_cost_map(local_costs(fresh.costs))
    return normality


def _describe(vae: nn.Module, images: Subset) -> Description:
    """On the CPU. Only the first images keep their costs, which are as large as the images."""
    parts, count = [], 0
    for batch in images.batches():
        for chunk in chunks(batch):
            image = describe(vae, chunk)
            image = image._replace(costs=image.costs[: max(0, MAP_IMAGES - count)].clone())
            parts.append([field.cpu() for field in image])
            count += len(chunk)
    description = Description(*map(torch.cat, zip(*parts, strict=True)))
    if not all(field.isfinite().all() for field in description):
        raise ValueError("the VAE gives NaN or infinity on some of the normal images")
    return description
