"""The whole fit: read, split, train the VAE, fit the scores, calibrate."""

import importlib
from collections.abc import Sequence
from dataclasses import replace

from ..calibration.fingerprints import fingerprints
from ..calibration.grouping import Groups, group_images, number_groups
from ..calibration.splits import Splits, split_for_fitting
from ..data import Images, TrainingImages, read_images, read_training, read_whole
from ..data.subset import Subset
from ..detection.model import Model, Networks
from ..detection.settings import Settings
from ..detection.summary import Summary
from ..evidence.choice import choose_kinds, is_needed
from ..features import BackboneFeatures, Extractor, ImageStatistics, VAEFeatures
from ..models import VAE
from ..models.backbone import Backbone
from ..models.pretrained import load_pretrained
from ..runtime.files import StrPath
from ..scorers import ELBO
from . import vae_stage
from .calibration import calibrated, calibration_scores
from .dec import choose_n_id
from .joint import fit_joint
from .plan import Plan
from .screening import screened

# The optimiser and the estimators import these. That takes seconds, which the plan must see spent.
SLOW_IMPORTS = ("torch._dynamo", "sklearn.mixture", "sklearn.linear_model")


def fit_model(
    settings: Settings,
    plan: Plan,
    images: Images,
    calibration: Images | None,
    groups: Groups,
    checkpoint: StrPath | None,
) -> Model:
    seed, device, precision = settings.seed, settings.device, settings.precision
    offered = [ImageStatistics, VAEFeatures, *([BackboneFeatures] if settings.backbone else [])]
    kinds = choose_kinds(settings.evidence, offered)
    plan.methods = settings.paper_methods
    has_vae = bool(plan.methods) or is_needed(VAEFeatures, kinds)
    if has_vae and plan.epochs == 0 and settings.vae is None:
        raise ValueError("epochs=0 uses a trained VAE as it is, so it needs Detector(vae=...)")
    backbone = pretrained = None
    if settings.backbone and is_needed(BackboneFeatures, kinds):
        backbone = Backbone(load_pretrained(settings.backbone), device, precision)
        pretrained = BackboneFeatures.of(backbone)

    data = _read(settings, images, backbone.side if backbone else 0)
    choose_n_id(settings.n_id, *data.size)
    everything = Subset.of(data.pixels, device).shrunk(data.size)
    seen = has_vae and plan.epochs == 0
    splits = _split(settings, data, everything, images, calibration, groups, seen=seen)

    vae, noise = vae_stage.prepare_vae(settings, plan, splits.held_out) if has_vae else (None, None)
    for module in SLOW_IMPORTS:
        importlib.import_module(module)
    if pretrained:
        plan.clock_backbone(pretrained, splits.held_out)
    splits = plan.affordable(splits, keep_calibration=calibration is not None)

    epochs, elbo, paper = 0.0, None, None
    if vae is not None and not seen:
        epochs = vae_stage.train(vae, splits, plan, settings, checkpoint, len(everything))
    networks = Networks.of(vae, backbone, precision)
    extractors: list[Extractor] = [ImageStatistics(size=data.size)]
    if (trained := networks.scoring_vae) is not None and noise is not None:
        paper = vae_stage.fit_paper_scores(trained, noise, splits, plan, settings)
        elbo = splits.held_out.map(ELBO(trained, noise[0])).double().mean().item()
        extractors.append(VAEFeatures(size=data.size, vae=trained))
    extractors += [pretrained] if pretrained else []
    fit = fit_joint(kinds, extractors, splits.reference, splits.held_out, seed)

    counts = len(everything), splits.duplicates, len(splits.train), len(splits.held_out)
    model = Model(
        preprocessing=data.preprocessing,
        size=data.size,
        device=device,
        networks=networks,
        joint=fit.joint,
        paper=paper,
        calibration=None,
        summary=Summary(*counts, calibration=0, epochs=epochs, held_out_elbo=elbo),
        known=dict.fromkeys(("vae", "joint"), fingerprints(splits.reference)),
        seed=seed,
        precision=precision,
        deduplicate=settings.deduplicate,
    )
    scores = calibration_scores(model, splits.calibration)
    count = plan.screened(len(everything))
    known = splits.calibration, scores
    summary = screened(model.summary, fit, everything, data.names, count, known)
    return calibrated(replace(model, summary=summary), scores, splits.calibration_groups)


def _split(
    settings: Settings,
    data: TrainingImages,
    everything: Subset,
    images: Images,
    calibration: Images | None,
    groups: Groups,
    *,
    seen: bool,
) -> Splits:
    sets, given = [everything], None
    given_names: Sequence[str] = ()
    if calibration is not None:
        batch = read_whole(calibration, data.preprocessing)
        given, given_names = Subset.of(batch.pixels, settings.device).shrunk(data.size), batch.names
        sets.append(given)
    labels = number_groups(groups, images, data.names, given_names)
    grouping = group_images(sets, labels, settings.seed, deduplicate=settings.deduplicate)
    return split_for_fitting(everything, given, grouping, settings.seed, seen=seen)


def _read(settings: Settings, images: Images, detail: int) -> TrainingImages:
    """A VAE that was made for colour gets colour, even from grey images."""
    vae = settings.vae
    if not isinstance(vae, VAE):
        return read_training(images, settings.size, detail)
    data = read_training(images, vae.shape[1:] if settings.size is None else settings.size, detail)
    shape = replace(data.preprocessing, channels=vae.shape[0])
    if shape == data.preprocessing:
        return data
    return replace(data, pixels=read_images(data.pixels, shape).numpy(), preprocessing=shape)
