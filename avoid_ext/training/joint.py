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
from .recurring import with_prototypes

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
        count = min(len(fit.values) for fit in self.fits)
        device = self.joint.fusion.total.weights.device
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
    reference, held_out = splits.reference, splits.held_out
    normal = features_of(
        recipe, reference, splits.reference_groups, held_out, splits.held_out_groups
    )
    return fit_joint(recipe, normal, splits.reference_pictures[: len(reference)])


def features_of(
    recipe: Recipe,
    reference: Subset,
    reference_groups: Indices,
    validation: Subset,
    validation_groups: Indices,
) -> NormalFeatures:
    """Nothing is computed yet."""
    framing = recipe.framing.to(reference.device)
    limits = {x: x.most_images() or (len(reference), len(validation)) for x in recipe.extractors}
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
    return NormalFeatures(known, new, recipe.seed, recipe.tolerance)


@torch.no_grad()
def fit_joint(recipe: Recipe, normal: NormalFeatures, pictures: Indices | None = None) -> JointFit:
    """`pictures` labels the reference images that show a recurring picture, and is -1 elsewhere."""
    fits = [kind.fit(normal) for kind in recipe.kinds]
    if failed := [fit.kind.name for fit in fits if not fit.values.isfinite().all()]:
        raise ValueError(f"some normal images give NaN or infinity in {', '.join(failed)}")

    def assemble(fits: list[Fitted], supporting_scores: Tensor | None = None) -> Joint:
        used = [type(fit.kind) for fit in fits]
        joint = Joint(
            channels=normal.validation.images.pixels.shape[1],
            framing=recipe.framing,
            extractors=nn.ModuleList(x for x in recipe.extractors if is_needed(x, used)),
            kinds=nn.ModuleList(fit.kind for fit in fits),
            fusion=Fusion.fit(fits, supporting_scores),
            exemplars=None,
            weighs_maps=all(kind.primary is not False for kind in used),
        )
        return with_prototypes(
            joint.to(normal.validation.images.device), normal.reference, pictures
        )

    others = [fit for fit in fits if not fit.kind.primary]
    supporting = assemble(others) if any(fit.kind.primary is False for fit in fits) else None
    if supporting is not None and len(others) == len(fits):
        return JointFit(supporting, supporting, normal, fits)
    scores = None if supporting is None else cached_scores(supporting, normal.validation)
    return JointFit(assemble(fits, scores), supporting, normal, fits)


@torch.no_grad()
def cached_scores(joint: Joint, cache: FeatureCache) -> Tensor:
    """The scores of the cache's first images, on the CPU, with no further pass of a network."""
    return torch.cat(list(map(joint.score_features, cache.batches(joint.needs)))).cpu()
