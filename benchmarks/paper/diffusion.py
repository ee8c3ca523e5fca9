"""A latent diffusion model of ten steps that is trained on its ELBO (App. K.4, Eq. 63 and 65).

The paper gives no more than that. Here the package's VAE maps between an image and z_1, a fixed
Gaussian process z_(t+1) = sqrt(a) z_t + sqrt(1 - a) noise leads on to z_10, and one network learns
all the steps back. Tensors [T, B, D] run from z_1 to z_10.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from avoid_ext.models import VAE, encode, log_likelihood, sample, standard_kl
from avoid_ext.models.linear import Linear
from avoid_kernels.reference import gaussian_kl

STEPS, WIDTH = 10, 256
SIGNAL = torch.cos(torch.arange(STEPS) * (math.pi / 2 / STEPS))[:, None, None] ** 2  # z_1's, in z_t
KEPT = SIGNAL[1:] / SIGNAL[:-1]  # each step's a


@dataclass(frozen=True)
class Chain:
    """A draw of z from the top down, and each level's posterior q(z_t | z_(t+1), x).

    `mean`, `logvar` and `standard` (z itself) are in units in which the model's p(z_t | z_(t+1)) is
    N(0, I). A KL divergence is the same in any units.
    """

    z: Tensor
    standard: Tensor
    mean: Tensor
    logvar: Tensor

    def kl(self) -> Tensor:
        """[T, B], the terms of Eq. 63."""
        return standard_kl(self.mean.flatten(0, 1), self.logvar.flatten(0, 1)).view(STEPS, -1)


def posteriors(mean: Tensor, logvar: Tensor, noise: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """From q(z_1 | x) and noise [T, B or 1, D]: the draw, and its means and log-variances."""
    means, variances = SIGNAL.sqrt() * mean, SIGNAL * logvar.exp() + (1 - SIGNAL)  # q(z_t | x)
    levels = [(sample(means[-1], variances[-1].log(), noise[-1]), means[-1], variances[-1].log())]
    for level in reversed(range(STEPS - 1)):
        kept, above = KEPT[level], levels[0][0]
        variance = 1 / (1 / variances[level] + kept / (1 - kept))  # Bayes' rule
        centre = variance * (means[level] / variances[level] + kept.sqrt() * above / (1 - kept))
        levels.insert(0, (sample(centre, variance.log(), noise[level]), centre, variance.log()))
    return tuple(map(torch.stack, zip(*levels, strict=True)))


class Diffusion(nn.Module):
    """A new one reverses the process exactly for z_1 ~ N(0, I), so it starts as the plain VAE."""

    def __init__(self, vae: VAE) -> None:
        super().__init__()
        self.vae, self.latent = vae, vae.architecture.latent
        self.entry = Linear(self.latent, WIDTH)
        self.embedding = nn.Parameter(torch.zeros(STEPS - 1, 1, WIDTH))
        self.body = nn.Sequential(
            nn.SiLU(), Linear(WIDTH, WIDTH), nn.SiLU(), Linear(WIDTH, 2 * self.latent)
        )
        # A network this narrow cannot scale each coordinate on its own, which is most of the job.
        self.gains = nn.Parameter(torch.zeros(STEPS - 1, 1, self.latent))
        for parameter in self.body[-1].parameters():
            nn.init.zeros_(parameter)

    def reverse(self, above: Tensor, levels: slice = slice(None)) -> tuple[Tensor, Tensor]:
        """The mean and log-variance of p(z_t | z_(t+1)) for some levels, from their z_(t+1)."""
        kept = KEPT[levels]
        shift, stretch = self.body(self.entry(above) + self.embedding[levels]).chunk(2, dim=2)
        mean = kept.sqrt() * above + (1 - kept).sqrt() * (shift + self.gains[levels] * above)
        return mean, (1 - kept).log() + stretch

    def chain(self, mean: Tensor, logvar: Tensor, noise: Tensor) -> Chain:
        z, means, logvars = posteriors(mean, logvar, noise)
        top = (0, 0, 0, 0, 0, 1)  # p(z_10) = N(0, I)
        centres, spreads = (functional.pad(part, top) for part in self.reverse(z[1:]))
        scales = (-0.5 * spreads).exp()
        return Chain(z, (z - centres) * scales, (means - centres) * scales, logvars - spreads)

    def forward(self, images: Tensor, noise: Tensor) -> tuple[Tensor, Chain]:
        """log p(x | z_1) [B], and the chain that led to z_1."""
        chain = self.chain(*encode(self.vae, images), noise)
        return log_likelihood(self.vae, chain.z[0], images), chain

    def elbo(self, images: Tensor, noise: Tensor) -> Tensor:
        likelihood, chain = self(images, noise)
        return likelihood - chain.kl().sum(0)  # Eq. 63

    def likelihood_ratio(self, images: Tensor, noise: Tensor, skipped: int) -> Tensor:
        """Minus HVK's LLR>k: what the ELBO loses when the lowest k levels are the prior's modes."""
        likelihood, chain = self(images, noise)
        z = chain.z[skipped, None]
        for level in reversed(range(skipped)):
            z, _ = self.reverse(z, slice(level, level + 1))
        return log_likelihood(self.vae, z[0], images) - (likelihood - chain.kl()[:skipped].sum(0))


class ConditionalPrior(nn.Module):
    """Eq. 13's LSTM for one level. It starts from the level above, and reads it as it goes.

    It works in a chain's units, so a new one equals the model's own step, as the package's prior
    starts at the VAE's.
    """

    def __init__(self, latent: int) -> None:
        super().__init__()
        self.start = nn.Linear(latent, 64)
        self.lstm = nn.LSTM(2, 64, batch_first=True)
        self.head = nn.Sequential(
            Linear(64, 64), nn.ReLU(), Linear(64, 32), nn.ReLU(), nn.Linear(32, 2)
        )
        for parameter in self.head[-1].parameters():
            nn.init.zeros_(parameter)

    def forward(self, z: Tensor, above: Tensor) -> tuple[Tensor, Tensor]:
        cell = self.start(above)[None]
        inputs = torch.stack([functional.pad(z[:, :-1], (1, 0)), above], dim=2)
        return self.head(self.lstm(inputs, (cell.tanh(), cell))[0]).unbind(2)


class PostHocPriors(nn.ModuleList):
    """One for each level. Nothing lies above the top one."""

    def __init__(self, latent: int) -> None:
        super().__init__(ConditionalPrior(latent) for _ in range(STEPS))

    def kl(self, chain: Chain) -> Tensor:
        """[B], the sum of the divergences in Eq. 65."""
        above = [*chain.z[1:], torch.zeros_like(chain.z[0])]
        levels = zip(self, chain.standard, above, chain.mean, chain.logvar, strict=True)
        return sum(gaussian_kl(*posterior, *prior(z, up)) for prior, z, up, *posterior in levels)
