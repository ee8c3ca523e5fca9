"""`joint` with a pretrained backbone: two more kinds of evidence, and how all are combined."""

from collections.abc import Iterator

import torch
from torch import Tensor
from torch.nn import functional

from ...models.backbone import Backbone, Features
from ..base import Scorer, chunks, scoring
from .estimators import Blend, CostMap, Estimators, Memory, Surprise
from .evidence import KINDS, Evidence, Joint

BACKBONE_KINDS = ("meaning", "patch")
NEAREST_IMAGES, WORST_PATCHES = 10, 8
# A backbone's outliers lie just beyond the normal images, where any other evidence is noise. What
# it misses and the rest of `joint` sees lies far beyond them, so only that tail is added.
USUAL_SURPRISE, TAIL_WEIGHT = 3.0, 0.5
CHUNK_PIXELS = {"cpu": 3 * 224**2, "cuda": 64 * 224**2}  # at the backbone's resolution


def features_of(backbone: Backbone, images: Tensor) -> Iterator[Features]:
    for chunk in chunks(images, CHUNK_PIXELS, backbone.side**2):
        yield backbone(chunk)


class Recognition(Estimators):
    """What normal images are like to a backbone. `avoid_ext.training.recognition` fits it."""

    images: Memory
    patches: Memory
    surprise: Surprise
    blend: Blend
    rest: Surprise  # of minus the score without a backbone
    places: CostMap

    def distances(self, features: Features) -> tuple[Tensor, Tensor]:
        """[B, 2] in the order of BACKBONE_KINDS, and each patch's own [B, rows, columns]."""
        places = self.patches(features.patches, 1)
        worst = places.flatten(1).topk(min(WORST_PATCHES, places.shape[1:].numel())).values.mean(1)
        return torch.stack([self.images(features.embedding, NEAREST_IMAGES), worst], dim=1), places

    def combine(self, plain_scores: Tensor, kinds: Tensor) -> Tensor:
        tail = (self.rest(-plain_scores[:, None])[:, 0] - USUAL_SURPRISE).relu()
        scores: Tensor = -(self.blend(kinds) + TAIL_WEIGHT * tail)
        return scores


class JointWithBackbone(Scorer):
    """It answers the same calls as `Joint`, and its maps are at the images' size."""

    kinds = (*KINDS, *BACKBONE_KINDS)

    def __init__(self, plain: Joint, backbone: Backbone, recognition: Recognition) -> None:
        super().__init__()
        self.plain, self.backbone, self.recognition = plain, backbone, recognition

    def score(self, images: Tensor) -> Tensor:
        return self.recognition.combine(self.plain(images), self._recognise(images)[0])

    def combine(self, kinds: Tensor) -> Tensor:
        plain_scores = self.plain.combine(kinds[:, : len(KINDS)])
        return self.recognition.combine(plain_scores, kinds[:, len(KINDS) :])

    def evidence(self, images: Tensor) -> Evidence:
        plain = self.plain.evidence(images)
        with scoring(images.device):
            kinds, places = self._recognise(images)
            pixels, patches = [
                functional.interpolate(part[:, None], images.shape[2:], mode="bilinear")[:, 0]
                for part in (plain.maps, self.recognition.places(places))
            ]
        return Evidence(
            torch.cat([plain.kinds, kinds], dim=1), plain.roughness, (pixels + patches) / 2
        )

    def _recognise(self, images: Tensor) -> tuple[Tensor, Tensor]:
        parts = [self.recognition.distances(part) for part in features_of(self.backbone, images)]
        distances, places = map(torch.cat, zip(*parts, strict=True))
        return self.recognition.surprise(distances), places
