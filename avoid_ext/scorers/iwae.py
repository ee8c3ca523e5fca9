"""The importance-weighted bound (Eq. 44)."""

import math

import torch
from torch import Tensor

from ..models import encode, log_likelihood, sample
from .elbo import ELBO


class IWAE(ELBO):
    """log mean_s [p(x | z_s) N(z_s; 0, I) / q(z_s | x)], in nats.

    Args:
        vae: as for `ELBO`.
        noise: [S, D], the standard normal draws behind the z_s.
    """

    def _bound(self, images: Tensor) -> Tensor:
        mean, logvar = encode(self.vae, images)
        log_weights = []
        for noise in self.noise.unbind():
            z = sample(mean, logvar, noise)
            prior_over_posterior = 0.5 * (noise.square() + logvar - z.square()).sum(1)
            log_weights.append(log_likelihood(self.vae, z, images) + prior_over_posterior)
        return torch.stack(log_weights).logsumexp(0) - math.log(len(log_weights))
