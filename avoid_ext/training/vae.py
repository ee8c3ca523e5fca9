"""Trains a VAE on its ELBO, through the fused likelihood."""

from functools import partial

import torch
from torch import Tensor, nn

from ..data.subset import Subset
from ..models import encode, log_likelihood, sample, standard_kl
from ..models.protocol import is_fused, thresholds_of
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
    images = _observed(vae, images, generator)
    mean, logvar = encode(vae, images)
    z = sample(mean, logvar, draw_noise(mean, generator))
    return standard_kl(mean, logvar) - log_likelihood(vae, z, images)


def _mean_loss(vae: nn.Module, images: Tensor, noise: Tensor) -> Tensor:
    """The mean of `negative_elbo`, with its random numbers drawn already."""
    mean, logvar = encode(vae, images)
    z, kl = sample(mean, logvar, noise), standard_kl(mean, logvar)
    if is_fused(vae):
        return kl.mean() + vae.reconstruction_loss(z, images)
    return (kl - log_likelihood(vae, z, images)).mean()


def _observed(vae: nn.Module, images: Tensor, generator: torch.Generator) -> Tensor:
    """Bernoulli pixels are drawn anew at each step."""
    if thresholds_of(vae) is not None:
        return binarised(images, to_device(draw_thresholds(images.shape, generator), images.device))
    return images


def train_vae(
    vae: nn.Module,
    train: Subset,
    held_out: Subset,
    budget: Budget,
    *,
    seed: int = 0,
    checkpoint: Checkpoint | None = None,
    processes: ProcessGroup = SINGLE_PROCESS,
    cuda_graphs: bool = False,
) -> Outcome:
    """Trains `vae` in place. The outcome's loss is the negative ELBO."""
    load = train.loader()

    def inputs(positions: Tensor, generator: torch.Generator) -> tuple[Tensor, Tensor]:
        images = _observed(vae, load(positions), generator)
        return images, draw_noise(mean.expand(len(images), -1), generator)

    if not any(weight.requires_grad for weight in vae.parameters()):
        raise ValueError("every weight of the VAE is frozen; pass epochs=0 to use it as it is")
    with torch.no_grad():
        mean, _ = encode(vae.eval(), train.select(slice(1)).load())
    elbo = ELBO(vae, draw_noise(mean[0], seeded(seed)))
    loop = Loop(
        vae,
        partial(_mean_loss, vae),
        lambda: -held_out.map(elbo).cpu().double().mean().item(),
        count=len(train),
        learning_rate=LEARNING_RATE,
        seed=seed,
        processes=processes,
        foreign=not is_fused(vae),
        inputs=inputs,
        cuda_graphs=cuda_graphs,
    )
    return loop.run(budget, "Training the VAE", checkpoint)
