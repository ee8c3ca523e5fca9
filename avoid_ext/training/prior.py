"""Fits the post-hoc prior to a trained VAE's posteriors (Eq. 13)."""

from functools import partial

import torch
from torch import Tensor, nn

from avoid_kernels import has_kernel, lstm_prior_kl, lstm_prior_loss
from avoid_kernels.reference import gaussian_kl

from ..data.subset import Subset
from ..models import LSTMPrior, encode, sample
from ..models.protocol import in_chunks
from ..runtime.devices import to_device
from ..runtime.process_group import SINGLE_PROCESS, ProcessGroup
from ..runtime.seeds import seeded
from .loop import Budget, Loop, Outcome, draw_noise

LEARNING_RATE = 5e-3  # at the paper's 1e-4, a few hundred steps would leave it at N(0, I)

Posteriors = tuple[Tensor, Tensor]  # mean and log-variance, each [N, D]


def posteriors_of(vae: nn.Module, images: Subset) -> Posteriors:
    both = images.map(partial(in_chunks, vae, lambda chunk: torch.stack(encode(vae, chunk), dim=1)))
    return both[:, 0], both[:, 1]


def train_prior(
    prior: LSTMPrior,
    train: Posteriors,
    held_out: Posteriors,
    budget: Budget,
    *,
    seed: int = 0,
    processes: ProcessGroup = SINGLE_PROCESS,
    cuda_graphs: bool = False,
) -> Outcome:
    """Trains `prior` in place. The outcome's loss is the KL term of PHP, if it is fitted to
    samples."""
    weights = list(prior.parameters())

    def inputs(positions: Tensor, generator: torch.Generator) -> tuple[Tensor, ...]:
        positions = to_device(positions, train[0].device)
        mean, logvar = (part[positions] for part in train)
        return mean, logvar, draw_noise(mean, generator)

    def mean_kl(z: Tensor, mean: Tensor, logvar: Tensor) -> Tensor:
        if not has_kernel(z):  # torch's LSTM is one op, and the reference a dozen for each step
            return gaussian_kl(mean, logvar, *prior(z)).mean()
        if torch.is_grad_enabled():
            return lstm_prior_loss(z, mean, logvar, weights)
        return lstm_prior_kl(z, mean, logvar, weights).mean()

    def batch_loss(mean: Tensor, logvar: Tensor, noise: Tensor) -> Tensor:
        return mean_kl(*prior.fitting_terms(sample(mean, logvar, noise), mean, logvar))

    held_out_z = sample(*held_out, draw_noise(held_out[0], seeded(seed)))
    terms = prior.fitting_terms(held_out_z, *held_out)
    loop = Loop(
        prior,
        batch_loss,
        lambda: mean_kl(*terms).item(),
        count=len(train[0]),
        learning_rate=LEARNING_RATE,
        seed=seed,
        processes=processes,
        inputs=inputs,
        cuda_graphs=cuda_graphs,
    )
    return loop.run(budget, "Fitting the prior")
