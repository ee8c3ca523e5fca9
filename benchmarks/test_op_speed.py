"""Each op beside stock PyTorch, eager and compiled. Every contender's result is checked."""

from functools import partial

import pytest
import torch
from torch.testing import assert_close

from avoid_ext import ops
from avoid_ext.models import LSTMPrior
from avoid_kernels import twins

from . import stock

LAYOUTS = {"contiguous": torch.contiguous_format, "channels-last": torch.channels_last}


def as_named(contender, function):
    return torch.compile(function) if contender.endswith("compiled") else function


@pytest.mark.parametrize("contender", ["ours", "eager", "compiled"])
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("passes", ["forward", "forward and backward"])
def test_mixture_log_prob(race, photos, batch, passes, layout, contender):
    images = photos[:batch]
    params = torch.randn(batch, 100, 32, 32, device=images.device).to(memory_format=LAYOUTS[layout])
    params.requires_grad_(passes != "forward")
    peer = as_named(contender, twins.mixture_log_prob)
    function = ops.mixture_log_prob if contender == "ours" else peer

    def run():
        log_prob = function(params, images)
        if params.requires_grad:
            torch.autograd.grad(log_prob.sum(), params)
        return log_prob

    result = race(f"mixture_log_prob, {passes}, {layout}", contender, run)
    assert_close(result[:4], twins.mixture_log_prob(params[:4], images[:4]), rtol=1e-4, atol=0)


@pytest.mark.parametrize(
    "contender", ["ours", "svdvals", "svdvals, compiled", "eigvalsh", "eigvalsh, compiled"]
)
def test_rank_search(race, photos, batch, contender):
    images = photos[:batch]
    peer = as_named(contender, stock.ranks_by_svd if "svd" in contender else stock.ranks_by_gram)
    function = ops.rank_search if contender == "ours" else peer
    ranks = race("rank_search", contender, partial(function, images, 1.0))
    assert (ranks != twins.rank_search(images, 1.0)).float().mean() <= 0.01


@pytest.mark.parametrize("contender", ["ours", "eager", "compiled"])
@torch.no_grad()
def test_lstm_prior_kl(race, device, batch, contender):
    prior = LSTMPrior().to(device)
    prior.head[-1].weight.normal_(std=0.2)
    latents = torch.randn(3, batch, 200, device=device).unbind()
    peer = partial(as_named(contender, stock.prior_kl), prior)
    function = prior.kl if contender == "ours" else peer
    kl = race("lstm_prior_kl", contender, partial(function, *latents))
    assert_close(kl, twins.lstm_prior_kl(*latents, list(prior.parameters())), rtol=1e-3, atol=0)
