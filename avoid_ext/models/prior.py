"""The post-hoc prior of Eq. 13: an LSTM that predicts each latent coordinate from those before."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from avoid_kernels import lstm_prior_kl

from ..runtime.options import PRIOR_TARGETS, check_choice
from .weights import initialise

MEANS_LOGVAR = -12.0  # keeps the variance of a coordinate that never moves from reaching zero


class LSTMPrior(nn.Module):
    """q(z) = prod_t N(z_t; head(lstm(0, z_1, ..., z_(t-1)))), for any latent size.

    A new one is exactly N(0, I), so fitting can only improve on the VAE's own prior.

    Args:
        target: what it is fitted to: the posteriors' "samples", as Eq. 13 reads, or their "means".
    """

    def __init__(self, *, seed: int | None = 0, target: str = "samples") -> None:
        super().__init__()
        check_choice("prior_target", target, PRIOR_TARGETS)
        self.target = target
        with torch.device("meta"):
            # The parameters alone, because torch.compile refuses to look inside an nn.LSTM.
            self.lstm = nn.ParameterDict(nn.LSTM(1, 64).named_parameters())
            self.head = nn.Sequential(
                nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 32), nn.ReLU(), nn.Linear(32, 2)
            )
        if seed is not None:  # or the weights wait for `weights.assign`
            initialise(self, seed)
            for parameter in self.head[-1].parameters():
                nn.init.zeros_(parameter)

    def forward(self, z: Tensor) -> tuple[Tensor, Tensor]:
        """[B, D] -> each coordinate's mean and log-variance [B, D], in stock torch."""
        parts = list(self.lstm.values())
        flat = nn.utils.parameters_to_vector(parts).split([part.numel() for part in parts])
        weights = [piece.view_as(part) for piece, part in zip(flat, parts, strict=True)]
        start = z.new_zeros(1, len(z), 64)
        states, _, _ = torch.lstm(
            functional.pad(z[:, :-1], (1, 0)).unsqueeze(2),
            [start, start],
            weights,  # in one buffer, as cuDNN wants them
            has_biases=True,
            num_layers=1,
            dropout=0.0,
            train=torch.is_grad_enabled(),
            bidirectional=False,
            batch_first=True,
        )
        mean, logvar = self.head(states).unbind(2)
        return mean, logvar

    def kl(self, z: Tensor, mean: Tensor, logvar: Tensor) -> Tensor:
        """KL(q(z | x) || this prior) along the sample `z`, in nats [B], through the fused op."""
        return lstm_prior_kl(z, mean, logvar, list(self.parameters()))

    def fitting_terms(
        self, z: Tensor, mean: Tensor, logvar: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The arguments for which the KL is the negative log-likelihood of the target, plus a
        constant."""
        if self.target == "means":
            return mean, mean, torch.full_like(mean, MEANS_LOGVAR)
        return z, mean, logvar
