"""The peer: the same computations written well in stock PyTorch, with none of our kernels."""

import torch
from torch import Tensor, nn

from avoid_ext.models import LSTMPrior, encode, sample
from avoid_ext.scorers import AVOID
from avoid_kernels import twins


def ranks_by_svd(images: Tensor, tolerance: float) -> Tensor:
    return twins.rank_search(images, tolerance, torch.float32)


def ranks_by_gram(images: Tensor, tolerance: float) -> Tensor:
    """In float64, because float32 would lose the small singular values."""
    matrices = images.double()
    values = torch.linalg.eigvalsh(matrices @ matrices.mT).clamp(min=0).sqrt().flip(2)
    return 1 + (twins.rank_errors(values, images[0, 0].numel()) > tolerance).sum(1)


def prior_kl(prior: LSTMPrior, z: Tensor, mean: Tensor, logvar: Tensor) -> Tensor:
    """`nn.LSTM`'s kernel, which runs on oneDNN or cuDNN, then the head on all steps at once."""
    return twins.gaussian_kl(mean, logvar, *prior(z))


class StockAvoid(nn.Module):
    """AVOID on our scorer's own weights. Only the convolutions and likelihood run in chunks."""

    def __init__(self, ours: AVOID, ranks, compiled: bool) -> None:
        super().__init__()
        self.ours, self.ranks = ours, ranks
        self.reconstruct = torch.compile(self._reconstruct) if compiled else self._reconstruct

    def _reconstruct(self, images: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        mean, logvar = encode(self.ours.vae, images)
        z = sample(mean, logvar, self.ours.noise)
        return twins.mixture_log_prob(self.ours.vae.decode(z), images), z, mean, logvar

    @torch.no_grad()
    def forward(self, images: Tensor, chunk: int) -> Tensor:
        parts = [self.reconstruct(part) for part in images.split(chunk)]
        likelihood, *latents = map(torch.cat, zip(*parts, strict=True))
        complexity = self.ours.complexity
        distance = (self.ranks(images, complexity.tolerance) - complexity.n_id).abs()
        reward = complexity.weight * (1 - distance / complexity.n_id)
        return likelihood - prior_kl(self.ours.prior, *latents) + reward
