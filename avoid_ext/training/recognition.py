"""Learns what normal images are like to a pretrained backbone."""

from collections.abc import Iterator
from dataclasses import replace

import torch
from torch import Tensor
from torch.nn import functional

from ..models.backbone import Backbone, Features
from ..models.linear import linear
from ..progress import progress_bar
from ..scorers.joint import Recognition
from ..scorers.joint.estimators import Blend, Memory
from ..scorers.joint.recognition import NEAREST_IMAGES, features_of
from ..scorers.suite import Suite
from .estimators import SMALLEST_SPREAD, fit_cost_map, fit_surprise
from .loop import seeded
from .splits import Splits
from .subset import Subset

REMEMBERED_IMAGES, HELD_OUT_IMAGES = 4096, 400  # at most; each costs a pass of the backbone
BANK_VALUES = 3 << 20  # in each of the two banks: 8,192 patches of DINOv2-small
CANDIDATE_VALUES = 12 * BANK_VALUES  # of the patches from which that bank is chosen
PICKS_A_ROUND = 64
SMALLEST_DISTANCE = 0.01  # between normal images; a hundredth of it is near the rounding errors
# Where normal images show varied things, some patch of each is new and only `meaning` tells. Where
# they all show one thing, a fault is a patch. The two count equally at this cosine distance.
EVEN_VARIETY = 0.25


def parts_seen(backbone: Backbone, splits: Splits) -> tuple[Subset, Subset]:
    """As many of the reference and the held-out images as there is room to remember."""
    room = min(REMEMBERED_IMAGES, BANK_VALUES // backbone.embedding_size)
    held_out = splits.held_out.select(slice(min(HELD_OUT_IMAGES, room // 4)))
    return splits.reference.select(slice(room - len(held_out))), held_out


@torch.no_grad()
def with_backbone(suite: Suite, backbone: Backbone, splits: Splits, seed: int) -> Suite:
    """The held-out images first show how far new ones stray, and are then remembered too."""
    reference, held_out = parts_seen(backbone, splits)
    known, recognition = _Collection(), Recognition()
    for features in _features(backbone, reference, "Remembering normal images"):
        known.add(features)
    recognition.images, recognition.patches = known.memories(seed)
    uncentred = _remember(torch.cat(known.embeddings), centred=False)

    recognition.to(held_out.device)
    parts = []
    for features in _features(backbone, held_out, "Measuring their spread"):
        variety = uncentred(features.embedding.cpu(), NEAREST_IMAGES)
        parts.append([*(part.cpu() for part in recognition.distances(features)), variety])
        known.add(features)
    distances, places, variety = map(torch.cat, zip(*parts, strict=True))

    recognition.images, recognition.patches = known.memories(seed)
    floors = SMALLEST_SPREAD * distances.median(0).values.clamp(min=SMALLEST_DISTANCE)
    recognition.surprise = fit_surprise(distances, floors)
    weights = torch.stack([variety.median(), torch.tensor(EVEN_VARIETY)]).square()
    recognition.blend = Blend(weights=weights / weights.sum())
    recognition.rest = fit_surprise(-splits.held_out.map(suite.plain_joint).cpu()[:, None])
    recognition.places = fit_cost_map(places, floors[1].item())
    return replace(suite, backbone=backbone, recognition=recognition)


def _features(backbone: Backbone, images: Subset, label: str) -> Iterator[Features]:
    with progress_bar() as bar:
        task = bar.add_task(label, total=len(images))
        for batch in images.in_detail().batches():
            for features in features_of(backbone, batch):
                if not all(part.isfinite().all() for part in features):
                    raise ValueError("the backbone gives NaN or infinity on some normal images")
                yield features
                bar.advance(task, len(features.embedding))


class _Collection:
    """Every embedding, and the patches of the first images."""

    def __init__(self) -> None:
        self.embeddings: list[Tensor] = []
        self.patches: list[Tensor] = []
        self.patch_memory: Memory | None = None

    def add(self, features: Features) -> None:
        self.embeddings.append(features.embedding.cpu())
        if sum(map(Tensor.numel, self.patches)) < CANDIDATE_VALUES:
            self.patches.append(functional.normalize(features.patches.flatten(0, 2)))
            self.patch_memory = None

    def memories(self, seed: int) -> tuple[Memory, Memory]:
        if self.patch_memory is None:
            patches = torch.cat(self.patches)
            chosen = spread_out(patches, BANK_VALUES // patches.shape[1], seeded(seed, 4))
            self.patch_memory = _remember(chosen.float().cpu(), centred=False)
        return _remember(torch.cat(self.embeddings), centred=True), self.patch_memory


def _remember(features: Tensor, *, centred: bool) -> Memory:
    members = features[: BANK_VALUES // features.shape[1]]
    centre = members.mean(0) * centred
    return Memory(centre=centre, bank=functional.normalize(members - centre))


def spread_out(directions: Tensor, count: int, generator: torch.Generator) -> Tensor:
    """`count` of the unit vectors, favouring those far from the ones chosen so far.

    It is the greedy coreset, drawn at random so that one product serves many picks.
    """
    if len(directions) <= count:
        return directions
    nearest = torch.full([len(directions)], -1.0)
    rounds = []
    for done in range(0, count, PICKS_A_ROUND):
        chances = (1 - nearest).clamp(min=1e-3) ** 4
        picks = torch.multinomial(chances, min(PICKS_A_ROUND, count - done), generator=generator)
        rounds.append(directions[picks])
        nearest = nearest.maximum(linear(directions, rounds[-1]).amax(1).cpu())
    return torch.cat(rounds)
