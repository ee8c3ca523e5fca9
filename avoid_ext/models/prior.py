"""The post-hoc prior of Eq. 13: an LSTM that predicts each latent coordinate from those before."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from .. import ops
from .weights import initialise


class LSTMPrior(nn.Module):
    """q(z) = prod_t N(z_t; head(lstm(0, z_1, ..., z_(t-1)))), for any latent size.

    A new one is exactly N(0, I), so fitting can only improve on the VAE's own prior.
    """

    def __init__(self, *, seed: int | None = 0) -> None:
        super().__init__()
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
        """[B, D] -> each coordinate's mean and log-variance [B, D]; stock torch, for training."""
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
        return ops.lstm_prior_kl(z, mean, logvar, list(self.parameters()))
