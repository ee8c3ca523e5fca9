"""VAEs with one latent coordinate for points in the plane (Eq. 9, App. C.3-C.5), in float64."""

import math
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn
from torch.distributions import Normal

from avoid_ext.models import sample, standard_kl

# Gauss-Hermite quadrature, for expectations over a standard normal variable.
NODES, WEIGHTS = map(torch.from_numpy, np.polynomial.hermite_e.hermegauss(40))
DEEP_STEPS, DEEP_BATCH, DEEP_RATE = 4000, 256, 1e-2


class ToyVAE(nn.Module):
    """`encode` and `decode` each give a Gaussian's mean and log-variance."""

    def log_likelihood(self, z: Tensor, points: Tensor) -> Tensor:
        mean, logvar = self.decode(z)
        return Normal(mean, (0.5 * logvar).exp()).log_prob(points).sum(-1)

    def elbo(self, points: Tensor) -> Tensor:
        mean, logvar = self.encode(points)
        likelihoods = self.log_likelihood(sample(mean, logvar, NODES[:, None, None]), points)
        return WEIGHTS @ likelihoods / WEIGHTS.sum() - standard_kl(mean, logvar)


class LinearVAE(ToyVAE):
    """q(z | x) = N(Ax + B, C) and p(x | z) = N(Ez + F, sigma^2 I)."""

    def __init__(self) -> None:
        super().__init__()
        self.encoder, self.decoder = nn.Linear(2, 1), nn.Linear(1, 2)
        self.logvars = nn.Parameter(torch.zeros(2))  # of C and sigma^2
        self.double()

    def encode(self, points: Tensor) -> tuple[Tensor, Tensor]:
        return self.encoder(points), self.logvars[0].expand(len(points), 1)

    def decode(self, z: Tensor) -> tuple[Tensor, Tensor]:
        return self.decoder(z), self.logvars[1]

    @torch.no_grad()
    def solve(self, points: Tensor) -> "LinearVAE":
        """The closed form of Eq. 48-50 and 57-59, for centred points."""
        (noise, largest), directions = torch.linalg.eigh(points.T @ points / len(points))
        loading = directions[:, 1:] * (largest - noise).sqrt()
        variance = 1 / (1 + loading.square().sum() / noise)
        self.decoder.weight.copy_(loading)
        self.encoder.weight.copy_(variance / noise * loading.T)
        self.logvars.copy_(torch.stack([variance, noise]).log())
        self.encoder.bias.zero_()
        self.decoder.bias.zero_()
        return self

    def fit(self, points: Tensor) -> "LinearVAE":
        """Climbs the ELBO from the initial weights, knowing nothing of the closed form."""
        optimiser = torch.optim.LBFGS(
            self.parameters(), max_iter=500, tolerance_change=0, line_search_fn="strong_wolfe"
        )

        def loss() -> Tensor:
            optimiser.zero_grad()
            (value := -self.elbo(points).mean()).backward()
            return value

        optimiser.step(loss)
        return self

    @torch.no_grad()
    def distance(self, other: "LinearVAE") -> float:
        """The largest difference of a parameter. The sign of z is arbitrary."""
        sign = (self.decoder.weight * other.decoder.weight).sum().sign()
        theirs = dict(other.named_parameters())
        return max(
            (ours - theirs[name] * (sign if name.endswith("weight") else 1)).abs().max().item()
            for name, ours in self.named_parameters()
        )


class DeepVAE(ToyVAE):
    def __init__(self, layers: int) -> None:
        super().__init__()
        self.encoder, self.decoder = _perceptron(2, 2, layers), _perceptron(1, 4, layers)
        self.double()

    def encode(self, points: Tensor) -> tuple[Tensor, Tensor]:
        return self.encoder(points).chunk(2, dim=-1)

    def decode(self, z: Tensor) -> tuple[Tensor, Tensor]:
        return self.decoder(z).chunk(2, dim=-1)

    def fit(self, points: Tensor) -> "DeepVAE":
        """The paper's rate is 1e-5, for a number of steps that it does not give."""
        optimiser = torch.optim.Adam(self.parameters(), DEEP_RATE, fused=True)
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, DEEP_RATE, DEEP_STEPS)
        for _ in range(DEEP_STEPS):
            batch = points[torch.randint(len(points), (DEEP_BATCH,))]
            mean, logvar = self.encode(batch)
            z = sample(mean, logvar, torch.randn_like(mean))
            optimiser.zero_grad()
            (standard_kl(mean, logvar) - self.log_likelihood(z, batch)).mean().backward()
            nn.utils.clip_grad_norm_(self.parameters(), 1.0)
            optimiser.step()
            schedule.step()
        return self


def _perceptron(inputs: int, outputs: int, layers: int) -> nn.Sequential:
    parts = []
    for before, after in pairwise([inputs, *[10] * (layers - 1), outputs]):
        parts += [nn.Linear(before, after), nn.LeakyReLU()]
    for layer in parts[4:-2:2]:  # from random weights, ten such narrow layers learn to ignore z
        nn.init.eye_(layer.weight)
        nn.init.zeros_(layer.bias)
    return nn.Sequential(*parts[:-1])


class AggregatePosterior:
    """q(z), the mean of the posteriors of some points, tabulated at `z`."""

    z = torch.linspace(-12, 12, 2401, dtype=torch.float64)

    def __init__(self, vae: ToyVAE, points: Tensor) -> None:
        mean, logvar = vae.encode(points)
        each = Normal(mean, (0.5 * logvar).exp()).log_prob(self.z)
        self.vae, self.log_density = vae, each.logsumexp(0) - math.log(len(points))
        self.log_ratio = self.log_density - Normal(0, 1).log_prob(self.z)

    def divergence(self) -> float:
        """KL(q(z) || N(0, 1))."""
        return torch.trapezoid(self.log_density.exp() * self.log_ratio, self.z).item()

    def php(self, points: Tensor) -> Tensor:
        """Eq. 11 with this q(z) as the prior."""
        z = sample(*self.vae.encode(points), NODES)
        gains = torch.from_numpy(np.interp(z, self.z, self.log_ratio))
        return self.vae.elbo(points) + gains @ WEIGHTS / WEIGHTS.sum()
