"""`patch`: the parts of an image that are least like any part of a normal one."""

from collections.abc import Iterable
from itertools import chain

import torch
from torch import Tensor
from torch.nn import functional

from ...features import Features
from ...models.linear import linear
from ...runtime.seeds import seeded
from ..base import Evidence, Finding, Fitted, NormalFeatures
from ..estimators import MapScale, MemoryBank
from ..estimators.neighbours import smallest_gap

BANK_VALUES = 3 << 20  # 8,192 patches of DINOv2-small
CANDIDATE_VALUES = 12 * BANK_VALUES  # of the patches from which the bank is chosen
PICKS_A_ROUND = 64
WORST_PATCHES = 8


class Patch(Evidence, type_name="patch"):
    """The mean distance of the `worst` patches to a coreset of normal patches."""

    name = "patch"
    needs = ("patches",)
    reasons = ("a part unlike any in normal images",)
    primary = local = True
    bank: MemoryBank
    map_scale: MapScale
    worst: int

    @classmethod
    def fit(cls, normal: NormalFeatures) -> Fitted:
        """The validation images are measured first, and then join the memory bank."""
        known, new = normal.reference, normal.validation
        bank, full = _fit_bank(known.maps("patches"), normal.seed)
        maps = torch.stack([bank(patches) for patches in new.maps("patches")])
        distances = _mean_of_worst(maps, WORST_PATCHES)
        if not full:
            bank, _ = _fit_bank(chain(known.maps("patches"), new.maps("patches")), normal.seed)
        gap = smallest_gap(distances)
        kind = cls(bank=bank, map_scale=MapScale.fit(maps, gap), worst=WORST_PATCHES)
        return Fitted(kind, distances, gap)

    def forward(self, features: Features, explain: bool) -> Finding:
        maps = self.bank(features["patches"])
        return Finding(_mean_of_worst(maps, self.worst), self.map_scale(maps) if explain else None)


def _mean_of_worst(maps: Tensor, count: int) -> Tensor:
    return maps.flatten(1).topk(min(count, maps.shape[1:].numel())).values.mean(1, keepdim=True)


def _fit_bank(feature_maps: Iterable[Tensor], seed: int) -> tuple[MemoryBank, bool]:
    """From the first images' patches. Also returns whether there was no room for more of them."""
    candidates: list[Tensor] = []
    for patches in feature_maps:
        candidates.append(functional.normalize(patches.flatten(0, 1)))
        if full := sum(map(Tensor.numel, candidates)) >= CANDIDATE_VALUES:
            break
    directions = torch.cat(candidates)
    chosen = sample_coreset(directions, BANK_VALUES // directions.shape[1], seeded(seed, 4))
    return MemoryBank.fit(chosen.float(), 1, centred=False), full


def sample_coreset(directions: Tensor, count: int, generator: torch.Generator) -> Tensor:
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
        nearest = nearest.maximum(linear(directions, rounds[-1]).amax(1))
    return torch.cat(rounds)
