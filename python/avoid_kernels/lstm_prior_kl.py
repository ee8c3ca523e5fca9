"""The KL divergence of a Gaussian posterior from the paper's autoregressive LSTM prior."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from . import reference


def lstm_prior_kl(z: Tensor, mean: Tensor, logvar: Tensor, weights: Sequence[Tensor]) -> Tensor:
    """sum_t KL(N(mean_t, exp(logvar_t)) || head(lstm(0, z_1, ..., z_(t-1)))), in nats.

    The kernel keeps no hidden states, so a backward pass recomputes them in plain torch.

    Args:
        z: float32 [B, D], the sample along which the prior is unrolled.
        mean: float32 [B, D], the posterior's mean.
        logvar: float32 [B, D], the posterior's log-variance.
        weights: `[*lstm.parameters(), *head.parameters()]` of an `nn.LSTM(1, 64)` and of linear
            layers with 64, 32 and 2 outputs (mean, log-variance) and ReLU between them.

    Returns:
        float32 [B].
    """
    result: Tensor = torch.ops.avoid_ext.lstm_prior_kl.default(z, mean, logvar, list(weights))
    return result


def _fake(z: Tensor, mean: Tensor, logvar: Tensor, weights: list[Tensor]) -> Tensor:
    return z.new_empty(z.shape[:1])


def _save_inputs(
    ctx: Any, inputs: tuple[Tensor, Tensor, Tensor, list[Tensor]], output: Tensor
) -> None:
    ctx.save_for_backward(*inputs[:3], *inputs[3])


def _backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, Tensor, Tensor, list[Tensor]]:
    z, mean, logvar, *weights = ctx.saved_tensors
    pull_back = torch.func.vjp(reference.lstm_prior_kl, z, mean, logvar, weights)[1]
    gradients: tuple[Tensor, Tensor, Tensor, list[Tensor]] = pull_back(upstream)
    return gradients


torch.library.register_fake("avoid_ext::lstm_prior_kl", _fake)
torch.library.register_autograd("avoid_ext::lstm_prior_kl", _backward, setup_context=_save_inputs)
