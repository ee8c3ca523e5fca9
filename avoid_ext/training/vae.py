"""Trains a VAE on its ELBO, through the fused likelihood."""

import torch
from torch import Tensor, nn

from ..data.subset import Subset
from ..models import VAE, encode, log_likelihood, sample, standard_kl
from ..runtime.process_group import SINGLE_PROCESS, ProcessGroup
from ..runtime.seeds import seeded
from ..scorers import ELBO
from .checkpoint import Checkpoint
from .loop import Budget, Loop, Outcome, draw_noise

LEARNING_RATE = 1e-3  # the paper's


def negative_elbo(vae: nn.Module, images: Tensor, generator: torch.Generator) -> Tensor:
    """uint8 [B, C, H, W] -> nats [B], differentiable, with a fresh z for each image."""
    mean, logvar = encode(vae, images)
    z = sample(mean, logvar, draw_noise(mean, generator))
    return standard_kl(mean, logvar) - log_likelihood(vae, z, images)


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
        return negative_elbo(vae, load(positions), generator).mean()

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
        spare_weights=not any(type(part) is VAE for part in vae.modules()),
    )
    return loop.run(budget, "Training the VAE", checkpoint)
