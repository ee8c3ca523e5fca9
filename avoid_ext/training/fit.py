"""The whole fit: read, group, train the VAE, fit the scores, calibrate."""

import importlib
import zlib
from dataclasses import dataclass, replace

import numpy as np

from ..calibration.fingerprints import MOST_KEPT, digests, fingerprints
from ..calibration.grouping import Grouping, Indices, group_images
from ..calibration.labels import Groups, Named, number_groups
from ..calibration.splits import OVERLAPPING, Splits, split_for_fitting
from ..data import Images, TrainingImages
from ..data.region import read_region
from ..data.subset import Subset
from ..data.tolerance import NO_TOLERANCE, as_tolerance
from ..data.training import open_training, requested_size
from ..detection.model import Model, Networks
from ..detection.settings import Settings
from ..detection.summary import Summary
from ..evidence.choice import is_needed
from ..evidence.joint import Joint
from ..features import Framing, VAEFeatures
from ..models import VAE
from ..models.backbone import Backbone
from ..runtime.files import StrPath
from . import extractors
from .calibration import ALL_ALIKE, calibrated, calibration_of, joint_scores, paper_scores
from .dec import choose_n_id
from .joint import Recipe, fit_on_splits
from .leave_one_out import fit_leaving_out, usable_images
from .plan import Plan
from .screening import screened, with_lowest, with_recurring
from .vae_stage import UNEQUAL_JOBS, VAEStage, comes_trained, run_vae_stage

# The optimiser and the estimators import these. That takes seconds, which the plan must see spent.
SLOW_IMPORTS = ("torch._dynamo", "sklearn.mixture", "sklearn.linear_model")


@dataclass(frozen=True)
class Job:
    """A fit whose images have been read.

    Attributes:
        given: the user's calibration images.
        grouping: of the training images and then of those.
        recipe: its extractors lack the VAE's, which has yet to be trained.
    """

    settings: Settings
    plan: Plan
    checkpoint: StrPath | None
    data: TrainingImages
    given: Subset | None
    grouping: Grouping
    recipe: Recipe
    backbone: Backbone | None

    @property
    def uses_vae(self) -> bool:
        return bool(self.plan.methods) or is_needed(VAEFeatures, self.recipe.kinds)

    def splits(self) -> Splits:
        """A VAE that comes trained may have seen the images, so none of them can calibrate."""
        images, settings = self.data.images, self.settings
        seen = self.uses_vae and settings.vae is not None
        seen = seen and (self.plan.epochs == 0 or comes_trained(settings, images))
        return split_for_fitting(images, self.given, self.grouping, settings.seed, seen=seen)

    def train_vae(self, splits: Splits) -> VAEStage:
        for module in SLOW_IMPORTS:
            importlib.import_module(module)
        return run_vae_stage(
            self.settings,
            self.plan,
            splits,
            self.checkpoint,
            images=len(self.data.images),
            keep_calibration=self.given is not None,
        )

    def model(self, joint: Joint, stage: VAEStage | None, splits: Splits | None) -> Model:
        """Not calibrated yet. `splits` are those of the VAE or of `joint`, if either had any."""
        settings, data = self.settings, self.data
        summary = Summary(
            images=data.total,
            duplicates=self.grouping.count_duplicates(len(data.images)),
            train=len(splits.train) if splits else 0,
            held_out=len(splits.held_out) if splits else 0,
            calibration=0,
            epochs=stage.epochs if stage else 0.0,
            held_out_elbo=stage.held_out_elbo if stage else None,
        )
        summary = with_recurring(summary, self.grouping.recurring[: len(data.images)], data.names)
        sample = fingerprints(splits.reference if splits else data.images.select(slice(0)))
        known = {"vae": sample, "joint": sample}
        if len(data.images) <= MOST_KEPT:
            known["all"] = fingerprints(data.images)
        vae, scoring_vae = (stage.vae, stage.scoring_vae) if stage else (None, None)
        return Model(
            preprocessing=data.preprocessing,
            size=data.size,
            device=settings.device,
            networks=Networks(vae, scoring_vae, self.backbone),
            joint=joint,
            paper=stage.paper if stage else None,
            calibration=None,
            summary=summary,
            known=known,
            seed=settings.seed,
            precision=self.backbone.precision if self.backbone else settings.vae_precision,
            deduplicate=settings.deduplicate,
            tolerance=self.recipe.tolerance,
            resolution=settings.resolution,
            channel_order=settings.channel_order,
            automatic=settings.automatic,
        )


def fit_model(
    settings: Settings,
    plan: Plan,
    images: Images,
    calibration: Images | None,
    groups: Groups,
    checkpoint: StrPath | None,
) -> Model:
    device, own = settings.device, settings.vae if isinstance(settings.vae, VAE) else None
    size = requested_size(settings.size) or (own.shape[1:] if own else None)
    region = None if settings.region is None else read_region(settings.region)
    with open_training(images, extractors.early_preprocessing(settings)) as source:
        size = size or source.survey.default_size()
        choose_n_id(settings.n_id, *size)
        kinds, leaving_out, backbone = extractors.choose_evidence(settings, source.survey)
        larger = extractors.larger_view(settings, source.survey, size, leaving_out, backbone)
        data = source.read(size, larger, own.shape[0] if own else None)
    kinds, data = extractors.with_colour(kinds, data)
    data = replace(data, images=replace(data.images, device=device, processes=plan.processes))
    if len(data.images) > 1 and all(np.array_equal(x, data.pixels[0]) for x in data.pixels):
        raise ValueError(ALL_ALIKE)

    sets, given = [data.images], None
    named = [Named.of(images, data)]
    if calibration is not None:
        given, given_names, origins = Subset.read(calibration, data.preprocessing, size, device)
        sets.append(given := replace(given, processes=plan.processes))
        named.append(Named(calibration, given_names, origins, len(given)))
    labels = number_groups(groups, named)
    _refuse_unequal_jobs(settings, plan, sets, labels)
    tolerance = as_tolerance(settings.tolerance) if leaving_out else NO_TOLERANCE
    grouping = group_images(
        sets,
        labels,
        settings.seed,
        deduplicate=settings.deduplicate,
        any_exposure=tolerance.light > 0,
    )

    used = extractors.choose_extractors(settings, data, kinds, tolerance, backbone)
    framing = Framing(margin=tolerance.shift, region=region)
    recipe = Recipe(kinds, used, framing, tolerance, settings.seed)
    plan.methods = settings.paper_methods
    job = Job(settings, plan, checkpoint, data, given, grouping, recipe, backbone)
    return _fit_leaving_out(job) if leaving_out else _fit_on_splits(job)


def _refuse_unequal_jobs(
    settings: Settings, plan: Plan, sets: list[Subset], labels: Indices | None
) -> None:
    """Each process examines a share of the images, and takes the others' results on trust."""
    if plan.processes.size > 1:
        job = (
            settings.seed,
            [digests(images).tolist() for images in sets],
            np.asarray(labels).tolist(),
        )
        if len(set(plan.processes.gather(zlib.crc32(repr(job).encode())))) > 1:
            raise ValueError(UNEQUAL_JOBS)


def _fit_on_splits(job: Job) -> Model:
    """One part of the images teaches, another sets the scales, and a third calibrates."""
    plan, recipe, data, stage = job.plan, job.recipe, job.data, None
    splits = job.splits()
    if job.backbone:
        plan.clock_backbone(recipe.extractors[-1], splits.held_out)
    if job.uses_vae:
        stage = job.train_vae(splits)
        splits, extractor = stage.splits, VAEFeatures(size=data.size, vae=stage.scoring_vae)
        recipe = replace(recipe, extractors=[*recipe.extractors, extractor])
    else:
        splits = plan.affordable(splits, keep_calibration=job.given is not None)
    fit = fit_on_splits(recipe, splits)
    model = job.model(fit.joint, stage, splits)
    scores = joint_scores(model, splits.calibration) | paper_scores(model, splits.calibration)
    count = plan.screened(len(data.images))
    known = splits.calibration, scores
    summary = screened(model.summary, fit, data.images, data.names, count, known)
    calibration = calibration_of(scores, splits.calibration, splits.calibration_groups)
    return calibrated(replace(model, summary=summary), calibration, splits.calibration)


def _fit_leaving_out(job: Job) -> Model:
    """Every image serves `joint`. The VAE serves the paper's methods alone, on its own splits."""
    images, grouping, plan = job.data.images, job.grouping, job.plan
    own, extra = np.split(np.arange(len(grouping.group)), [len(images)])
    if job.given is not None:
        own, extra = grouping.apart_from(own, extra), grouping.without_copies(extra)
        if not len(extra) or not len(own):
            raise ValueError(OVERLAPPING)
    usable_images(job.recipe, grouping, own)  # so that too few is the first thing said
    splits, notes = _splits_for_paper(job)

    area = extractors.area_seen(job.recipe.extractors, job.data.preprocessing)
    pixels = plan.affordable_pixels(job.recipe.extractors, images, area, len(extra))
    left_out = fit_leaving_out(
        job.recipe, images, own, grouping, area, pixels, deduplicate=job.settings.deduplicate
    )
    stage = job.train_vae(splits) if splits else None
    model = job.model(left_out.joint, stage, stage.splits if stage else None)

    scores, used = left_out.scores, images.select(left_out.indices)
    groups = left_out.groups
    summary = with_lowest(model.summary, left_out.indices, scores["joint"], job.data.names)
    notes = (extractors.in_words(model), *notes, *summary.notes)
    summary = replace(summary, left_out=len(left_out.indices), notes=notes)
    known = model.known | {"joint": fingerprints(used)}
    model = replace(model, summary=summary, known=known)
    if job.given is not None:
        used, groups = job.given.select(extra - len(images)), grouping.group[extra]
        scores = joint_scores(model, used)
    if stage:
        scores = scores | paper_scores(model, stage.splits.calibration)
    calibration = calibration_of(scores, used, groups, approximate=job.given is None)
    return calibrated(model, calibration, used)


def _splits_for_paper(job: Job) -> tuple[Splits | None, tuple[str, ...]]:
    """Too few images for the paper's methods are an error only if the user asked for them."""
    if not job.plan.methods:
        return None, ()
    try:
        return job.splits(), ()
    except ValueError as error:
        if job.settings.methods is not None or job.settings.vae is not None:
            raise ValueError(f"for the paper's methods, {error}") from error
        return None, (f"The paper's methods were not fitted: {error}.",)
