"""Fits `joint`: each kind of evidence on cached features, and then their fusion."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from ..data.subset import Subset
from ..evidence.base import Fitted, NormalFeatures
from ..evidence.choice import Kinds, is_needed
from ..evidence.fusion import Fusion
from ..evidence.joint import Joint
from ..features import Extractor, FeatureCache


@dataclass(frozen=True)
class JointFit:
    """`supporting` is `joint` without its primary kinds, or None if it has no others."""

    joint: Joint
    supporting: Joint | None
    normal: NormalFeatures
    fits: list[Fitted]

    def validation_scores(self) -> Tensor:
        """Those of the first validation images, as if they were new."""
        count = min(len(fit.values) for fit in self.fits)
        values = [fit.values[:count].to(self.normal.validation.images.device) for fit in self.fits]
        scores: Tensor = self.joint.fusion(self.joint.fusion.surprises(values)).cpu()
        return scores


@torch.no_grad()
def fit_joint(
    kinds: Kinds, extractors: Sequence[Extractor], reference: Subset, validation: Subset, seed: int
) -> JointFit:
    limits = [one.most_images() or (len(reference), len(validation)) for one in extractors]
    known, new = (
        FeatureCache(dict(zip(extractors, counts, strict=True)), images)
        for counts, images in zip(zip(*limits, strict=True), (reference, validation), strict=True)
    )
    normal = NormalFeatures(known, new, seed)
    fits = [kind.fit(normal) for kind in kinds]

    def assemble(fits: list[Fitted], supporting_scores: Tensor | None = None) -> Joint:
        used = [type(fit.kind) for fit in fits]
        return Joint(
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
