"""A fit's VAE: made or copied, tried, timed and trained, and then given the paper's scores."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from ..calibration.splits import Splits
from ..data.subset import Subset
from ..detection.settings import Settings
from ..models import (
    VAE,
    Architecture,
    LSTMPrior,
    check_vae,
    for_scoring,
    for_training,
    private_copy,
)
from ..models.history import is_trained
from ..runtime.files import StrPath
from ..runtime.seeds import seeded
from ..scorers import ELBO, PHP
from ..scorers.suite import IWAE_SAMPLES, NEED_COMPLEXITY, NEED_PRIOR, PaperScores
from .checkpoint import Checkpoint
from .dec import calibrate_dec
from .loop import steps_per_epoch
from .plan import Plan
from .prior import posteriors_of, train_prior
from .vae import train_vae

PROBE_PIXELS, HISTORY_IMAGES = 1 << 16, 32
UNEQUAL_JOBS = "every process must be given the same images and settings"


@dataclass(frozen=True)
class VAEStage:
    """`splits` are those that there was time for. `vae` is in float32."""

    vae: nn.Module
    scoring_vae: nn.Module
    paper: PaperScores | None
    splits: Splits
    epochs: float
    held_out_elbo: float


def run_vae_stage(
    settings: Settings,
    plan: Plan,
    splits: Splits,
    checkpoint: StrPath | None,
    *,
    images: int,
    keep_calibration: bool,
) -> VAEStage:
    if plan.epochs == 0 and settings.vae is None:
        raise ValueError("epochs=0 uses a trained VAE as it is, so it needs Detector(vae=...)")
    vae, noise = _prepare(settings, plan, splits.held_out)
    splits = plan.affordable(splits, keep_calibration=keep_calibration)
    epochs = 0.0 if plan.epochs == 0 else _train(vae, splits, plan, settings, checkpoint, images)
    scoring_vae = for_scoring(vae, settings.precision)
    paper = _fit_paper_scores(scoring_vae, noise, splits, plan, settings)
    elbo = splits.held_out.map(ELBO(scoring_vae, noise[0])).cpu().double().mean().item()
    return VAEStage(vae, scoring_vae, paper, splits, epochs, elbo)


def comes_trained(settings: Settings, images: Subset) -> bool:
    """Whether the user's VAE has been trained already."""
    vae, probe = _copy(settings, images), images.select(slice(HISTORY_IMAGES)).load()
    check_vae(vae, probe[:2])
    return is_trained(vae, probe)


def _copy(settings: Settings, images: Subset) -> nn.Module:
    """Of the user's VAE, or else a new one."""
    channels, height, width = images.pixels.shape[1:]
    if settings.vae is None:
        architecture = Architecture(likelihood=settings.likelihood)
        return (
            VAE(channels, height, width, architecture, seed=settings.seed)
            .to(settings.device)
            .eval()
        )
    return private_copy(settings.vae).to(settings.device).eval()


def _prepare(settings: Settings, plan: Plan, images: Subset) -> tuple[nn.Module, Tensor]:
    """The VAE and the noise of `PaperScores`. The plan learns how long a forward pass takes."""
    vae, (height, width) = _copy(settings, images), images.pixels.shape[2:]
    probe = images.select(slice(max(2, PROBE_PIXELS // (height * width))))
    shape = 1 + IWAE_SAMPLES, check_vae(vae, probe.select(slice(2)).load())
    noise = torch.randn(shape, generator=seeded(settings.seed, 3), dtype=torch.float32)
    noise = noise.to(settings.device)
    elbo = ELBO(for_scoring(vae, settings.precision), noise[0])
    plan.vae_seconds = plan.clock(elbo, probe.load())
    return vae, noise


def _fit_paper_scores(
    vae: nn.Module, noise: Tensor, splits: Splits, plan: Plan, settings: Settings
) -> PaperScores | None:
    methods, reference, prior, complexity = plan.methods, splits.reference, None, None
    if NEED_PRIOR.intersection(methods):
        prior = LSTMPrior(seed=settings.seed, target=settings.prior_target).to(settings.device)
        known, new = posteriors_of(vae, reference), posteriors_of(vae, splits.held_out)
        budget = plan.for_prior(len(reference))
        train_prior(
            prior,
            known,
            new,
            budget,
            seed=settings.seed,
            processes=plan.processes,
            cuda_graphs=plan.cuda_graphs,
        )
        if NEED_COMPLEXITY.intersection(methods):
            php, sample = PHP(vae, prior, noise[0]), reference.select(slice(len(splits.held_out)))
            complexity = calibrate_dec(php, sample, settings.n_id, settings.compressor)
    return PaperScores(methods, noise, prior, complexity) if methods else None


def _train(
    vae: nn.Module,
    splits: Splits,
    plan: Plan,
    settings: Settings,
    checkpoint: StrPath | None,
    images: int,
) -> float:
    """Returns the number of epochs."""
    processes = plan.processes
    job = _job(settings, plan, vae, splits.train) if checkpoint or processes.size > 1 else {}
    if any(other != job for other in processes.gather(job)):
        raise ValueError(UNEQUAL_JOBS)
    with _own_randomness(settings, processes.rank):
        outcome = train_vae(
            for_training(vae, settings.precision),
            splits.train,
            splits.held_out,
            plan.for_vae(splits, images),
            seed=settings.seed,
            checkpoint=Checkpoint(checkpoint, job) if checkpoint else None,
            processes=processes,
            cuda_graphs=plan.cuda_graphs,
        )
    return outcome.steps / steps_per_epoch(len(splits.train), processes)


def _job(settings: Settings, plan: Plan, vae: nn.Module, train: Subset) -> dict[str, str]:
    """What a run must share with the one that it continues, and with the other processes."""
    images, weights = hashlib.blake2b(), hashlib.blake2b()
    for index in train.indices:
        images.update(train.pixels[index].tobytes())
    for weight in vae.parameters():
        weights.update(weight.detach().cpu().numpy().tobytes())
    return {
        "seed": str(settings.seed),
        "epochs": str(plan.epochs),
        "precision": settings.vae_precision,
        "numbers of processes": str(plan.processes.size),
        "images": images.hexdigest(),
        "initial weights": weights.hexdigest(),
    }


@contextmanager
def _own_randomness(settings: Settings, rank: int) -> Iterator[None]:
    """A user's VAE may draw from the global generators, as dropout does."""
    if settings.vae is None:
        yield
        return
    device, seed = settings.device, settings.seed + rank
    accelerators = [] if device.type == "cpu" else [device]
    with torch.random.fork_rng(accelerators, device_type=device.type if accelerators else "cuda"):
        torch.default_generator.manual_seed(seed)
        if device.type == "cuda":
            torch.cuda.default_generators[device.index].manual_seed(seed)
        elif accelerators:
            torch.get_device_module(device).manual_seed(seed)
        yield
