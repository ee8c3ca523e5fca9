"""Fits `joint`: each kind of evidence on cached features, and then their fusion."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from ..calibration.conformal import MAP_PEAK, Scores
from ..calibration.grouping import Indices
from ..calibration.splits import Splits
from ..data.subset import Subset
from ..data.tolerance import Tolerance
from ..detection.model import Model
from ..evidence.base import Fitted, NormalFeatures
from ..evidence.choice import Kinds, is_needed
from ..evidence.fusion import Fusion
from ..evidence.joint import Joint
from ..features import Extractor, FeatureCache, Framing

MOST_REFERENCE_BYTES = 1 << 30  # of each feature map


@dataclass(frozen=True)
class Recipe:
    """All that decides `joint` but the images."""

    kinds: Kinds
    extractors: Sequence[Extractor]
    framing: Framing
    tolerance: Tolerance
    seed: int

    @classmethod
    def of(cls, model: Model) -> "Recipe":
        joint = model.joint
        kinds = [type(kind) for kind in joint.kinds]
        return cls(kinds, list(joint.extractors), joint.framing, model.tolerance, model.seed)


@dataclass(frozen=True)
class JointFit:
    """`supporting` is `joint` without its primary kinds, or None if it has no others."""

    joint: Joint
    supporting: Joint | None
    normal: NormalFeatures
    fits: list[Fitted]

    def validation_scores(self) -> dict[str, Scores]:
        """What `Calibration.scores` holds, for the first validation images as if they were new."""
        count, device = min(len(fit.values) for fit in self.fits), self.joint.fusion.owners.device
        surprises = self.joint.fusion.surprises([x.values[:count].to(device) for x in self.fits])
        peaks = [fit.peaks[:count].to(device) for fit in self.fits if fit.peaks is not None]
        # In a normal image the first kind's map outweighs the others.
        peak = peaks[0] if peaks else 0 * surprises[:, 0]
        columns = calibration_columns(self.joint.fusion(surprises), peak, surprises)
        return dict(zip(calibration_names(self.joint), columns.T.cpu().numpy(), strict=True))


def calibration_names(joint: Joint) -> list[str]:
    return ["joint", MAP_PEAK, *joint.names]


def calibration_columns(scores: Tensor, peaks: Tensor, surprises: Tensor) -> Tensor:
    """[N, names]; in each, higher is more normal."""
    return torch.column_stack([scores, -peaks, -surprises])


def fit_on_splits(recipe: Recipe, splits: Splits) -> JointFit:
    return fit_joint(
        recipe, splits.reference, splits.reference_groups, splits.held_out, splits.held_out_groups
    )


@torch.no_grad()
def fit_joint(
    recipe: Recipe,
    reference: Subset,
    reference_groups: Indices,
    validation: Subset,
    validation_groups: Indices,
) -> JointFit:
    extractors, framing = recipe.extractors, recipe.framing.to(reference.device)
    limits = {x: x.most_images() or (len(reference), len(validation)) for x in extractors}
    known = FeatureCache(
        {extractor: limit for extractor, (limit, _) in limits.items()},
        framing,
        reference,
        torch.from_numpy(reference_groups),
        MOST_REFERENCE_BYTES,
    )
    new = FeatureCache(
        {extractor: limit for extractor, (_, limit) in limits.items()},
        framing,
        validation,
        torch.from_numpy(validation_groups),
    )
    normal, kinds = NormalFeatures(known, new, recipe.seed, recipe.tolerance), recipe.kinds
    fits = [kind.fit(normal) for kind in kinds]

    def assemble(fits: list[Fitted], supporting_scores: Tensor | None = None) -> Joint:
        used = [type(fit.kind) for fit in fits]
        return Joint(
            framing=framing,
            weighs_maps=all(kind.primary for kind in used),
            extractors=nn.ModuleList(one for one in extractors if is_needed(one, used)),
            kinds=nn.ModuleList(fit.kind for fit in fits),
            fusion=Fusion.fit(fits, supporting_scores),
        ).to(reference.device)

    others = [fit for fit in fits if not fit.kind.primary]
    supporting = assemble(others) if others else None
    if supporting is not None and len(others) == len(fits):
        return JointFit(supporting, supporting, normal, fits)
    scores = None if supporting is None else cached_scores(supporting, new)
    return JointFit(assemble(fits, scores), supporting, normal, fits)


@torch.no_grad()
def cached_scores(joint: Joint, cache: FeatureCache) -> Tensor:
    """The scores of the cache's first images, on the CPU, with no further pass of a network."""
    names = {name for kind in joint.kinds for name in kind.needs}
    return torch.cat([joint.score_features(features) for features in cache.batches(names)]).cpu()
