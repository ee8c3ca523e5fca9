"""The whole fit: split, train the VAE and the prior, fit the scores, calibrate."""

import hashlib
import importlib
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor, nn

from ..data import Images, TrainingImages, read_images, read_named, read_training
from ..files import StrPath
from ..model import Model
from ..models import VAE, LSTMPrior, check_vae, for_scoring, for_training, private_copy
from ..models.backbone import Backbone
from ..models.pretrained import load_pretrained
from ..scorers import ELBO, PHP
from ..scorers.suite import IWAE_SAMPLES, Suite
from ..summary import Summary
from .calibration import calibrated
from .checkpoint import Checkpoint
from .dec import calibrate_dec, choose_n_id
from .fingerprints import fingerprints
from .grouping import Groups, group_images, number_groups
from .joint import fit_normality
from .loop import seeded, steps_per_epoch
from .plan import Plan
from .prior import posteriors_of, train_prior
from .recognition import with_backbone
from .splits import Splits, split_for_fitting
from .subset import Subset
from .vae import train_vae

ODDEST = 10
PROBE_PIXELS = 1 << 16
BACKBONE_PROBE = {"cpu": 3, "cuda": 16}  # images
# The optimiser and the mixture import these. That takes seconds, which the plan has to see spent.
SLOW_IMPORTS = ("torch._dynamo", "sklearn.mixture")


@dataclass(frozen=True)
class Settings:
    """The arguments of `Detector`."""

    size: int | tuple[int, int] | None
    seed: int
    device: torch.device
    precision: str
    n_id: int | None
    compressor: str
    vae: nn.Module | None
    backbone: StrPath | None
    deduplicate: bool


def fit_model(
    settings: Settings,
    plan: Plan,
    images: Images,
    calibration: Images | None,
    groups: Groups,
    checkpoint: StrPath | None,
) -> Model:
    seed, device, trains = settings.seed, settings.device, plan.epochs != 0
    if not trains and settings.vae is None:
        raise ValueError("epochs=0 uses a trained VAE as it is, so it needs Detector(vae=...)")
    backbone = None
    if settings.backbone is not None:
        backbone = Backbone(load_pretrained(settings.backbone), device, settings.precision)
    data = _read(settings, images, backbone.side if backbone else 0)
    shape, size = data.preprocessing, data.size
    choose_n_id(settings.n_id, *size)
    everything = Subset.of(data.pixels, device).shrunk(size)
    sets = [everything]
    given_names: Sequence[str] = ()
    if calibration is not None:
        pixels, given_names = read_named(calibration, shape)
        sets.append(Subset.of(pixels, device).shrunk(size))
    given = None if calibration is None else sets[1]
    labels = number_groups(groups, images, data.names, given_names)
    grouping = group_images(sets, labels, seed, deduplicate=settings.deduplicate)
    splits = split_for_fitting(everything, given, grouping, seed, seen=not trains)

    if settings.vae is None:
        vae: nn.Module = VAE(shape.channels, *size, seed=seed)
    else:
        vae = private_copy(settings.vae)
    vae.to(device).eval()
    probe = splits.held_out.select(slice(max(2, PROBE_PIXELS // math.prod(size))))
    latent = check_vae(vae, probe.select(slice(2)).load())
    noise = torch.randn(1 + IWAE_SAMPLES, latent, generator=seeded(seed, 3), dtype=torch.float32)
    noise = noise.to(device)
    for module in SLOW_IMPORTS:
        importlib.import_module(module)
    elbo = ELBO(for_scoring(vae, settings.precision), noise[0])
    plan.seconds_a_pass = plan.clock(elbo, probe.load())
    if backbone:
        few = probe.select(slice(BACKBONE_PROBE[device.type])).in_detail().load()
        plan.backbone = backbone
        plan.seconds_a_look = plan.clock(lambda images: backbone(images).embedding, few)
    splits = plan.affordable(splits, keep_calibration=given is not None)

    steps = _train(vae, splits, plan, settings, checkpoint, len(everything)) if trains else 0
    suite = _fit_scores(for_scoring(vae, settings.precision), splits, plan, noise, settings)
    if backbone:
        suite = with_backbone(suite, backbone, splits, seed)
    summary = Summary(
        images=len(everything),
        duplicates=splits.duplicates,
        train=len(splits.train),
        held_out=len(splits.held_out),
        calibration=0,
        epochs=steps / steps_per_epoch(len(splits.train), plan.team),
        held_out_elbo=splits.held_out.map(suite.scorers["elbo"]).double().mean().item(),
    )
    summary = _with_oddest(summary, suite, everything, data, plan.screened(len(everything)))
    known = dict.fromkeys(("vae", "joint"), fingerprints(splits.reference))
    model = Model(
        shape, vae, suite, None, summary, known, seed, settings.precision, settings.deduplicate
    )
    return calibrated(model, splits)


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


def _train(
    vae: nn.Module,
    splits: Splits,
    plan: Plan,
    settings: Settings,
    checkpoint: StrPath | None,
    images: int,
) -> int:
    """Returns the number of steps."""
    team = plan.team
    job = _job(settings, plan, vae, splits.train) if checkpoint or team.size > 1 else {}
    if any(other != job for other in team.gather(job)):
        raise ValueError("every process must be given the same images and settings")
    with _own_randomness(settings, team.rank):
        return train_vae(
            for_training(vae, settings.precision),
            splits.train,
            splits.held_out,
            plan.for_vae(splits, images),
            seed=settings.seed,
            checkpoint=Checkpoint(checkpoint, job) if checkpoint else None,
            team=team,
        ).steps


def _job(settings: Settings, plan: Plan, vae: nn.Module, train: Subset) -> dict[str, str]:
    """What a run must share with the one that it continues, and with the rest of its team."""
    images, weights = hashlib.blake2b(), hashlib.blake2b()
    for index in train.indices:
        images.update(train.pixels[index].tobytes())
    for weight in vae.parameters():
        weights.update(weight.detach().cpu().numpy().tobytes())
    return {
        "seed": str(settings.seed),
        "epochs": str(plan.epochs),
        "precision": settings.precision,
        "numbers of processes": str(plan.team.size),
        "images": images.hexdigest(),
        "initial weights": weights.hexdigest(),
    }


@contextmanager
def _own_randomness(settings: Settings, rank: int) -> Iterator[None]:
    """A user's VAE may draw from the global generators, as dropout does."""
    gpus = [settings.device] if settings.device.type == "cuda" else []
    with torch.random.fork_rng(gpus, enabled=settings.vae is not None):
        if settings.vae is not None:
            torch.default_generator.manual_seed(settings.seed + rank)
            for gpu in gpus:
                torch.cuda.default_generators[gpu.index].manual_seed(settings.seed + rank)
        yield


def _fit_scores(
    vae: nn.Module, splits: Splits, plan: Plan, noise: Tensor, settings: Settings
) -> Suite:
    reference, seed = splits.reference, settings.seed
    prior = LSTMPrior(seed=seed).to(settings.device)
    budget = plan.for_prior(len(reference))
    train, held_out = posteriors_of(vae, reference), posteriors_of(vae, splits.held_out)
    train_prior(prior, train, held_out, budget, seed=seed, team=plan.team)
    sample = reference.select(slice(len(splits.held_out)))
    complexity = calibrate_dec(
        PHP(vae, prior, noise[0]), sample, settings.n_id, settings.compressor
    )
    normality = fit_normality(vae, reference, splits.held_out, seed)
    return Suite(vae, prior, complexity, normality, noise, reference.pixels.shape[2:])


def _with_oddest(
    summary: Summary, suite: Suite, images: Subset, data: TrainingImages, count: int
) -> Summary:
    examined = np.linspace(0, len(images) - 1, count).round().astype(np.intp)
    scores = images.select(examined).map(suite.plain_joint).cpu().numpy()
    lowest = scores.argsort(kind="stable")[:ODDEST]
    oddest = tuple((data.names[int(examined[place])], float(scores[place])) for place in lowest)
    return replace(summary, examined=count, oddest=oddest)
