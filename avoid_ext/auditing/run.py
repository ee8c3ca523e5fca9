"""`audit`: reading, cross-fitting, and the fence that outliers lie beyond."""

from collections import defaultdict
from dataclasses import dataclass, field, replace

import numpy as np
import torch
from numpy.typing import NDArray

from ..calibration.conformal import MAP_PEAK, Calibration, Scores
from ..calibration.grouping import Indices, group_images
from ..calibration.splits import check_enough
from ..calibration.thresholds import Rule, decide
from ..data import Images, Preprocessing, TrainingImages
from ..data.parts import Failure
from ..data.subset import Subset
from ..data.tolerance import NO_TOLERANCE, Tolerance
from ..data.training import open_training
from ..detection.detections import Detections
from ..detection.inference import Findings
from ..detection.settings import Settings
from ..evidence.choice import is_needed
from ..features import Chroma, Framing, VAEFeatures
from ..training import extractors
from ..training.joint import Recipe
from ..training.leave_one_out import MOST_PIXELS
from .cross_fitting import CrossFit, fence

FEWEST = {"camera": 12, "thumbnails": 60}
MOST_THUMBNAILS = 8000  # that the models are fitted to; the others are only scored


@dataclass(frozen=True, eq=False)
class Audit:
    """The answers for the N readable images, in the order of the input.

    Attributes:
        scores: float32 [N]; higher is more like the bulk of the images.
        is_outlier: [N], whether the score is far below the bulk's.
        reasons: each image's strongest evidence in words.
        duplicates: the names in each group of copies or near-copies, the largest group first.
        unreadable: for each file that could not be read, why.
        detections: the same images, with their evidence, maps and boxes. Its p-values are only
            approximate, since no images are known to be normal.
    """

    names: list[str] = field(repr=False)
    scores: Scores
    is_outlier: NDArray[np.bool_]
    reasons: list[str] = field(repr=False)
    duplicates: list[list[str]] = field(repr=False)
    unreadable: dict[str, str]
    detections: Detections = field(repr=False)
    images: Subset = field(repr=False)
    preprocessing: Preprocessing = field(repr=False)

    def __str__(self) -> str:
        copies = sum(len(group) - 1 for group in self.duplicates)
        return (
            f"Of {len(self.names):,} images, {self.is_outlier.sum():,} are outliers, and "
            f"{copies:,} repeat another, in {len(self.duplicates):,} groups. "
            f"{len(self.unreadable):,} more files could not be read."
        )


def run_audit(images: Images, settings: Settings) -> Audit:
    failures: list[Failure] = []
    with open_training(images, extractors.early_preprocessing(settings)) as source:
        source, size = (
            replace(source, failures=failures, may_sample=False),
            source.survey.default_size(),
        )
        kinds, camera, backbone = extractors.choose_evidence(settings, source.survey)
        larger = extractors.larger_view(settings, source.survey, size, camera, backbone)
        data = source.read(size, larger)
    data = replace(data, images=replace(data.images, device=settings.device))
    grouping = group_images([data.images], None, settings.seed)
    distinct = grouping.one_of_each_picture(np.arange(len(data.images)))
    check_enough("an audit", FEWEST["camera" if camera else "thumbnails"], len(distinct), 0)

    # Training a VAE for each fold would take minutes, and add little.
    kinds = [kind for kind in kinds if not any(is_needed(x, [kind]) for x in (VAEFeatures, Chroma))]
    tolerance = Tolerance() if camera else NO_TOLERANCE
    used = extractors.choose_extractors(settings, data, kinds, tolerance, backbone)
    recipe = Recipe(kinds, used, Framing(margin=0, region=None), tolerance, settings.seed)
    room = (
        MOST_PIXELS / 2 / extractors.area_seen(used, data.preprocessing)
        if camera
        else MOST_THUMBNAILS
    )
    room = min(room, *((x.most_images() or [room])[0] for x in used))
    sample = np.random.default_rng(settings.seed).permutation(distinct)[
        : max(int(room), FEWEST["camera"])
    ]
    found = _detections(CrossFit.of(recipe, data.images, grouping, sample), data, distinct)
    return Audit(
        names=found.names,
        scores=found.scores,
        is_outlier=found.is_ood,
        reasons=found.reasons,
        duplicates=_groups_of(grouping.picture, found.names),
        unreadable={failure.name: failure.reason for failure in failures},
        detections=found,
        images=data.images,
        preprocessing=data.preprocessing,
    )


def _detections(fit: CrossFit, data: TrainingImages, distinct: Indices) -> Detections:
    indices, parts = zip(*fit.explained(), strict=True)
    order = np.concatenate(indices).argsort()
    scores, surprises, reasons = (
        torch.cat([part[field] for part in parts]).numpy()[order] for field in range(3)
    )
    maps = [one for part in parts for one in part.maps.numpy()]
    findings = Findings(surprises, reasons, [maps[index] for index in order])

    threshold = fence(scores[distinct])
    bulk, model = distinct[scores[distinct] >= threshold], fit.models[0]
    columns = {"joint": scores[bulk], **dict(zip(model.names, -surprises[bulk].T, strict=True))}
    columns[MAP_PEAK] = -np.array([findings.maps[index].max() for index in bulk], np.float32)
    calibration = Calibration({name: np.sort(x) for name, x in columns.items()}, len(bulk))
    return Detections(
        **vars(decide(calibration, "joint", scores, Rule(threshold=threshold))),
        method="joint",
        names=list(data.names),
        sizes=data.sizes,
        calibration=calibration,
        _kinds=[type(kind) for kind in model.kinds],
        _findings=findings,
    )


def _groups_of(pictures: Indices, names: list[str]) -> list[list[str]]:
    groups = defaultdict(list)
    for picture, name in zip(pictures.tolist(), names, strict=True):
        groups[picture].append(name)
    return sorted((group for group in groups.values() if len(group) > 1), key=len, reverse=True)
