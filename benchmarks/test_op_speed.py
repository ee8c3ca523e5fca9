"""Each op beside stock PyTorch. Every result is checked against the baseline's.

The `wide` cases are sizes that no kernel was tuned on, and narrower instruction sets.
"""

from functools import partial

import pytest
import torch
from torch.testing import assert_close

from avoid_ext import ops
from avoid_ext.models import LSTMPrior
from avoid_kernels import library, reference

from . import stock
from .pictures import RGB, SHAPES, crops, named
from .timing import Work

LAYOUTS = {"contiguous": torch.contiguous_format, "channels-last": torch.channels_last}
WIDE = [(1, RGB), (7, (3, 20, 36)), (10_000, (1, 8, 8)), (32, (3, 64, 64)), (7, (3, 128, 128))]
wide = pytest.mark.parametrize(("batch", "shape"), WIDE, ids=str)
standard = pytest.mark.parametrize("shape", SHAPES.values(), ids=SHAPES)


def likelihood(race, images, layout="channels-last", backward=False, note=""):
    size = (len(images), 100 if images.shape[1] == 3 else 30, *images.shape[2:])
    params = torch.randn(size, device=images.device).to(memory_format=LAYOUTS[layout])

    def run(function):
        log_prob = function(params, images)
        if backward:
            torch.autograd.grad(log_prob.sum(), params)
        return log_prob.detach().clone()

    params.requires_grad_(backward)
    baselines = stock.likelihood_variants(lambda log_prob: log_prob, images.device)
    results = race(
        f"`mixture_log_prob`{' and backward' * backward}, {layout}, {described(images)}{note}",
        partial(run, ops.mixture_log_prob),
        {name: partial(run, baseline) for name, baseline in baselines.items()},
        Work(bytes=params.nbytes * (3 if backward else 1)),
    )
    assert_close(*results, rtol=1e-4, atol=0)


def ranks(race, images, note=""):
    """Compiling changes nothing here: the baselines' time is in LAPACK or cuSOLVER."""
    baselines = {name: partial(baseline, images, 1.0) for name, baseline in stock.RANKS.items()}
    short, long = sorted(images.shape[2:])
    work = Work(images[:, :, 0, 0].numel() * 4 * short**2 * (long - short / 3))
    ours = partial(ops.rank_search, images, 1.0)
    found, want = race(f"`rank_search`, {described(images)}{note}", ours, baselines, work)
    assert (found != want).float().mean() <= 0.01


@torch.no_grad()
def prior_kl(race, batch, device, note=""):
    prior = LSTMPrior().to(device)
    prior.head[-1].weight.normal_(std=0.2)
    latents = torch.randn(3, batch, 200, device=device).unbind()
    size = 4096 if device.type == "cuda" else 64
    baselines = {
        name: partial(stock.in_pieces, partial(baseline, prior), size, *latents)
        for name, baseline in stock.variants(stock.prior_kl, device).items()
    }
    work = Work(batch * 200 * 2 * sum(map(torch.numel, prior.parameters())))
    case = f"`lstm_prior_kl`, {batch:,} of 200 steps{note}"
    assert_close(*race(case, partial(prior.kl, *latents), baselines, work), rtol=2e-3, atol=0)


def described(images):
    return f"{len(images):,} of {named(images.shape[1:])}"


@standard
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("backward", [False, True], ids=["forward", "backward"])
def test_mixture_log_prob(race, device, large, backward, layout, shape):
    likelihood(race, crops(large, shape).to(device), layout, backward)


@pytest.mark.parametrize("shape", [*SHAPES.values(), (3, 64, 64)], ids=[*SHAPES, "64"])
def test_rank_search(race, device, large, shape):
    ranks(race, crops(large, shape).to(device))


@pytest.mark.parametrize("many", [False, True], ids=["one", "many"])
def test_lstm_prior_kl(race, device, large, many):
    prior_kl(race, large if many else 1, device)


def test_lstm_prior_kl_on_a_full_gpu(race, device):
    if device.type != "cuda":
        pytest.skip("a CPU is full at a far smaller batch")
    prior_kl(race, 65_536, device)


@wide
def test_wide_mixture_log_prob(race, device, batch, shape):
    likelihood(race, crops(batch, shape).to(device))


@wide
def test_wide_rank_search(race, device, batch, shape):
    ranks(race, crops(batch, shape).to(device))


@pytest.mark.parametrize("batch", [7, 10_000])
def test_wide_lstm_prior_kl(race, device, batch):
    prior_kl(race, batch, device)


@pytest.mark.parametrize(("batch", "shape"), [(256, RGB), *WIDE], ids=str)
def test_wide_image_statistics(race, device, batch, shape):
    images = crops(batch, shape).to(device)
    reference_op = partial(reference.image_statistics, dtype=torch.float32)
    baselines = stock.variants(reference_op, device) if batch == 256 else {"eager": reference_op}
    results = race(
        f"`image_statistics`, {described(images)}",
        partial(ops.image_statistics, images),
        {name: partial(baseline, images) for name, baseline in baselines.items()},
    )
    assert_close(*results, rtol=1e-3, atol=2e-3)


@pytest.mark.parametrize("op", ["likelihood", "ranks", "prior_kl"])
def test_wide_avx2(race, request, op):
    """The baseline keeps every instruction that the machine has."""
    if library.instruction_set() != "avx512":
        pytest.skip("the other cases already run on this machine's widest instructions")
    library.use_instruction_set("avx2")
    request.addfinalizer(partial(library.use_instruction_set, "avx512"))
    images = crops(256, RGB)
    {
        "likelihood": partial(likelihood, race, images),
        "ranks": partial(ranks, race, images),
        "prior_kl": partial(prior_kl, race, 256, images.device),
    }[op](note=", ours on AVX2")
