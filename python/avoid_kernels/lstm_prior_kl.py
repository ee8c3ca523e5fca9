"""The KL divergence of a Gaussian posterior from the paper's autoregressive LSTM prior."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from . import reference
from .dispatch import has_kernel
from .gradients import split_like, with_gradients


def lstm_prior_kl(z: Tensor, mean: Tensor, logvar: Tensor, weights: Sequence[Tensor]) -> Tensor:
    """sum_t KL(N(mean_t, exp(logvar_t)) || head(lstm(0, z_1, ..., z_(t-1)))), in nats.

    The kernel keeps no hidden states, so its backward pass runs the steps again.

    Args:
        z: float32 [B, D], the sample along which the prior is unrolled.
        mean: float32 [B, D], the posterior's mean.
        logvar: float32 [B, D], the posterior's log-variance.
        weights: `[*lstm.parameters(), *head.parameters()]` of an `nn.LSTM(1, 64)` and of linear
            layers with 64, 32 and 2 outputs (mean, log-variance) and ReLU between them.

    Returns:
        float32 [B].
    """
    if not has_kernel(z):
        return reference.lstm_prior_kl(z, mean, logvar, weights)
    result: Tensor = torch.ops.avoid_ext.lstm_prior_kl.default(z, mean, logvar, list(weights))
    return result


def lstm_prior_loss(z: Tensor, mean: Tensor, logvar: Tensor, weights: Sequence[Tensor]) -> Tensor:
    """lstm_prior_kl(...).mean(), with its gradients from the same pass."""
    if not has_kernel(z):
        return lstm_prior_kl(z, mean, logvar, weights).mean()
    with torch.no_grad():
        kl, gradients = _gradients(z.new_full(z.shape[:1], 1 / len(z)), z, mean, logvar, weights)
    return with_gradients(kl.mean(), [z, mean, logvar, *weights], gradients)


def _gradients(
    upstream: Tensor, z: Tensor, mean: Tensor, logvar: Tensor, weights: Sequence[Tensor]
) -> tuple[Tensor, list[Tensor]]:
    """The KL, and the gradients of z, mean, logvar and each weight."""
    kernel = torch.ops.avoid_ext.lstm_prior_kl_gradients.default
    kl, by_latents, by_weights = kernel(upstream, z, mean, logvar, list(weights))
    return kl, [*by_latents.unbind(), *split_like(by_weights, weights)]


def _fake_gradients(
    upstream: Tensor, z: Tensor, mean: Tensor, logvar: Tensor, weights: list[Tensor]
) -> tuple[Tensor, Tensor, Tensor]:
    count = sum(weight.numel() for weight in weights)
    return z.new_empty(z.shape[:1]), z.new_empty(3, *z.shape), z.new_empty(count)


def _fake(z: Tensor, mean: Tensor, logvar: Tensor, weights: list[Tensor]) -> Tensor:
    return z.new_empty(z.shape[:1])


def _save_inputs(
    ctx: Any, inputs: tuple[Tensor, Tensor, Tensor, list[Tensor]], output: Tensor
) -> None:
    ctx.save_for_backward(*inputs[:3], *inputs[3])


def _backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, Tensor, Tensor, list[Tensor]]:
    z, mean, logvar, *weights = ctx.saved_tensors
    if torch.is_grad_enabled():  # a second derivative is wanted, which only the reference has
        pull_back = torch.func.vjp(reference.lstm_prior_kl, z, mean, logvar, weights)[1]
        gradients: tuple[Tensor, Tensor, Tensor, list[Tensor]] = pull_back(upstream)
        return gradients
    by_z, by_mean, by_logvar, *by_weights = _gradients(upstream, z, mean, logvar, weights)[1]
    return by_z, by_mean, by_logvar, by_weights


torch.library.register_fake("avoid_ext::lstm_prior_kl_gradients", _fake_gradients)
torch.library.register_fake("avoid_ext::lstm_prior_kl", _fake)
torch.library.register_autograd("avoid_ext::lstm_prior_kl", _backward, setup_context=_save_inputs)
