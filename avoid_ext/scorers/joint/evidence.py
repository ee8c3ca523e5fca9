"""From an image's description to its evidence of each kind, and from that to one score."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from ..base import LARGEST, Scorer, chunks, in_chunks, scoring, thumbnails
from .description import FINE_DETAIL, Description, describe, local_costs
from .estimators import CostMap, Estimators, Expectation, Mixture, Neighbours, Surprise

KINDS = ("texture", "tone", "outline", "content", "spot")
# Texture alone sees many faults, and a plain sum would drown it in the chance of the other kinds.
# Weighting all of it would drown them in turn, so only its unusual part counts extra.
USUAL_SURPRISE, TEXTURE_WEIGHT = 2.0, 4.0
ONE_SIDED = 4  # three distances and the worst window's cost; only large values are odd


class Evidence(NamedTuple):
    kinds: Tensor  # [B, len(KINDS)], in nats of surprise
    roughness: Tensor  # [B], fine detail in spreads above that of normal images
    maps: Tensor  # [B, H, W], the cost around each pixel in spreads above that of normal images


class Normality(Estimators):
    """What normal images are like. `avoid_ext.training.joint` fits the parts in this order."""

    texture: Mixture
    outline: Mixture
    outline_neighbours: Neighbours
    content_neighbours: Neighbours
    expectation: Expectation
    tone: Mixture
    surprise: Surprise
    costs: CostMap

    def measure(self, image: Description) -> Tensor:
        """The measurements that texture confounds: ONE_SIDED of them, and then the tone."""
        distances = [
            (self.outline(image.outline) + 1e-3).log(),
            self.outline_neighbours(image.outline),
            self.content_neighbours(image.latent),
        ]
        return torch.cat([torch.stack(distances, dim=1), image.cost, image.levels], dim=1)

    def oddness(self, texture: Tensor, residuals: Tensor) -> Tensor:
        """[B, 6], in the order of KINDS with two for the outline. Larger is odder."""
        two_sided = [self.texture(texture), self.tone(residuals[:, ONE_SIDED:])]
        return torch.cat([torch.stack(two_sided, dim=1), residuals[:, :ONE_SIDED]], dim=1)

    def forward(self, image: Description) -> Tensor:
        """[B, len(KINDS)], in nats of surprise."""
        residuals = self.measure(image) - self.expectation(image.texture)
        surprises = self.surprise(self.oddness(image.texture, residuals))
        texture, tone, outline, outline_neighbours, content, spot = surprises.unbind(1)
        return torch.stack([texture, tone, outline + outline_neighbours, content, spot], dim=1)


def combine(kinds: Tensor) -> Tensor:
    """Fisher's sum of log p-values, with texture's tail added: [B, len(KINDS)] -> [B]."""
    return -(kinds.sum(1) + TEXTURE_WEIGHT * (kinds[:, 0] - USUAL_SURPRISE).relu())


class Joint(Scorer):
    """Minus the total surprise, in nats. `Detector.scorer("joint")` hands out a fitted one."""

    kinds: tuple[str, ...] = KINDS

    def __init__(self, vae: nn.Module, normality: Normality) -> None:
        super().__init__()
        self.vae = vae
        self.normality = normality

    def score(self, images: Tensor) -> Tensor:
        return combine(in_chunks(lambda chunk: self.normality(describe(self.vae, chunk)), images))

    def combine(self, kinds: Tensor) -> Tensor:
        return combine(kinds)

    def evidence(self, images: Tensor) -> Evidence:
        """What lies behind the scores of uint8 [B, C, H, W]."""
        with scoring(images.device):
            small = thumbnails(images, self.thumbnail)
            parts = [self._evidence(describe(self.vae, chunk)) for chunk in chunks(small)]
        return Evidence(*map(torch.cat, zip(*parts, strict=True)))

    def _evidence(self, image: Description) -> Evidence:
        roughness = self.normality.expectation.standardise(image.texture)[:, FINE_DETAIL]
        maps = self.normality.costs(local_costs(image.costs))
        return Evidence(self.normality(image).nan_to_num(LARGEST), roughness, maps.nan_to_num())
