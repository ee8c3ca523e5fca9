"""Trains a VAE on its ELBO, through the fused likelihood."""

import torch
from torch import Tensor, nn

from ..data.subset import Subset
from ..models import VAE, encode, log_likelihood, sample, standard_kl
from ..models.vae import binarised, draw_thresholds
from ..runtime.devices import to_device
from ..runtime.process_group import SINGLE_PROCESS, ProcessGroup
from ..runtime.seeds import seeded
from ..scorers import ELBO
from .checkpoint import Checkpoint
from .loop import Budget, Loop, Outcome, draw_noise

LEARNING_RATE = 1e-3  # the paper's


def negative_elbo(vae: nn.Module, images: Tensor, generator: torch.Generator) -> Tensor:
    """uint8 [B, C, H, W] -> nats [B], differentiable, with a fresh z for each image."""
    images, z, kl = _sampled(vae, images, generator)
    return kl - log_likelihood(vae, z, images)


def _mean_loss(vae: nn.Module, images: Tensor, generator: torch.Generator) -> Tensor:
    if type(vae) is not VAE:
        return negative_elbo(vae, images, generator).mean()
    images, z, kl = _sampled(vae, images, generator)
    return kl.mean() + vae.reconstruction_loss(z, images)


def _sampled(
    vae: nn.Module, images: Tensor, generator: torch.Generator
) -> tuple[Tensor, Tensor, Tensor]:
    """The images as the VAE observes them, a z for each, and the KL."""
    if isinstance(vae, VAE) and vae.thresholds is not None:
        images = binarised(
            images, to_device(draw_thresholds(images.shape, generator), images.device)
        )
    mean, logvar = encode(vae, images)
    return images, sample(mean, logvar, draw_noise(mean, generator)), standard_kl(mean, logvar)


def train_vae(
    vae: nn.Module,
    train: Subset,
    held_out: Subset,
    budget: Budget,
    *,
    seed: int = 0,
    checkpoint: Checkpoint | None = None,
    processes: ProcessGroup = SINGLE_PROCESS,
) -> Outcome:
    """Trains `vae` in place. The outcome's loss is the negative ELBO."""
    load = train.loader()

    def batch_loss(positions: Tensor, generator: torch.Generator) -> Tensor:
        return _mean_loss(vae, load(positions), generator)

    if not any(weight.requires_grad for weight in vae.parameters()):
        raise ValueError("every weight of the VAE is frozen; pass epochs=0 to use it as it is")
    with torch.no_grad():
        mean, _ = encode(vae.eval(), train.select(slice(1)).load())
    elbo = ELBO(vae, draw_noise(mean[0], seeded(seed)))
    loop = Loop(
        vae,
        batch_loss,
        lambda: -held_out.map(elbo).double().mean().item(),
        count=len(train),
        learning_rate=LEARNING_RATE,
        seed=seed,
        processes=processes,
        foreign=type(vae) is not VAE,
    )
    return loop.run(budget, "Training the VAE", checkpoint)
