"""The time to reach the held-out ELBO of a short run in eager stock PyTorch, on the same recipe."""

from functools import cache

import pytest
import torch

from avoid_ext import example
from avoid_ext.models import REFERENCE, VAE, LSTMPrior, sample
from avoid_ext.training import Budget, Loop, Subset, train_prior, train_vae
from avoid_ext.training.loop import draw_noise

from .pictures import GREY, SHAPES, crops, named
from .stock import StockVAE, prior_kl

PEER_STEPS = 150
TRIED_STEPS = [150, 170, 200, 250, 300, 400, 600]
NETWORKS = {"the same network": REFERENCE, "the default network": None}


@cache
def data(shape, device):
    images = example.clothes()[0] if shape == GREY else crops(5000, shape)
    return Subset.of(images[128:], device), Subset.of(images[:128], device)


@cache
def baseline(shape, device):
    return train_vae(
        StockVAE(*shape, REFERENCE).to(device), *data(shape, device), Budget(PEER_STEPS)
    )


@pytest.mark.parametrize("network", NETWORKS)
@pytest.mark.parametrize("shape", SHAPES.values(), ids=SHAPES)
def test_training(benchmark, report, device, shape, network):
    """The rate's schedule depends on the budget, so each try starts afresh."""

    def train(steps):
        vae = VAE(*shape, NETWORKS[network]).to(device)
        return train_vae(vae, *data(shape, device), Budget(steps))

    train(3)
    goal = baseline(shape, device)
    outcomes = (outcome for outcome in map(train, TRIED_STEPS) if outcome.loss <= goal.loss)
    outcome = benchmark.pedantic(next, [outcomes, None])
    assert outcome, f"the ELBO never reached {-goal.loss:.0f}"
    case = f"Training {network}, {named(shape)}, {outcome.steps} steps to {-outcome.loss:,.0f} nats"
    report(case, outcome.seconds, f"eager, to {-goal.loss:,.0f}", goal.seconds)


def test_prior(race, device):
    """Forty steps of 64 posteriors. The baseline has `nn.LSTM`'s kernel and torch's threads."""
    mean, logvar = torch.randn(2, 2560, 200, device=device)

    def ours():
        return train_prior(
            LSTMPrior().to(device), (mean, logvar), (mean[:8], logvar[:8]), Budget(40)
        )

    def stock():
        prior = LSTMPrior().to(device)

        def loss(rows, generator):
            z = sample(mean[rows], logvar[rows], draw_noise(mean[rows], generator))
            return prior_kl(prior, z, mean[rows], logvar[rows]).mean()

        loop = Loop(
            prior, loss, lambda: 0.0, count=len(mean), learning_rate=5e-3, seed=0, foreign=True
        )
        return loop.run(Budget(40), "")

    assert [x.steps for x in race("Fitting the prior, 40 steps", ours, {"eager": stock})] == [
        40,
        40,
    ]
