"""Inputs and a check for the prior's KL, shared by the tests of its CPU and CUDA kernels."""

import torch
from torch import nn
from torch.testing import assert_close

from avoid_kernels import reference
from fused_cases import assert_near


def network():
    head = nn.Sequential(
        nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 32), nn.ReLU(), nn.Linear(32, 2)
    )
    return nn.LSTM(1, 64, batch_first=True), head


def make(batch, steps):
    """The weights are tripled to the size that training leaves; new ones barely use their input."""
    mean, logvar = torch.randn(batch, steps), torch.randn(batch, steps) - 2
    z = mean + (logvar / 2).exp() * torch.randn(batch, steps)
    return z, mean, logvar, [3 * p.detach() for part in network() for p in part.parameters()]


def convert(arguments, *target):
    *latents, weights = arguments
    return *(x.to(*target) for x in latents), [w.to(*target) for w in weights]


def assert_kl(kl, arguments):
    want = reference.lstm_prior_kl(*convert(arguments, torch.float64))
    assert kl.dtype == torch.float32
    assert_close(kl.cpu().double(), want, rtol=1e-4, atol=1e-3)


def assert_gradients(kernel, arguments):
    """`kernel` is `lstm_prior_kl_gradients`."""
    upstream = torch.randn(len(arguments[0]))
    kl, by_latents, by_weights = kernel(upstream.to(arguments[0].device), *arguments)
    arguments = convert(arguments, "cpu")
    assert_kl(kl, arguments)
    pull_back = torch.func.vjp(reference.lstm_prior_kl, *convert(arguments, torch.float64))[1]
    *latents, weights = pull_back(upstream.double())
    found = *by_latents, *by_weights.split([weight.numel() for weight in weights])
    for own, wanted in zip(found, (*latents, *weights), strict=True):
        assert_near(own.view_as(wanted), wanted, 1e-4)
