"""The whole scorer, and the detector as shipped, beside stock AVOID on the reference network."""

from copy import deepcopy
from functools import cache, partial

import pytest
import torch
from torch.testing import assert_close
from torch.utils.flop_counter import FlopCounterMode

from avoid_ext import Detector
from avoid_ext.models import REFERENCE, VAE, LSTMPrior, for_scoring
from avoid_ext.models.precision import InBFloat16, cast_layers
from avoid_ext.scorers import AVOID, Complexity

from . import stock
from .pictures import SHAPES, crops, named
from .timing import Work

pytestmark = [
    pytest.mark.parametrize("ours", ["same weights", "as shipped"]),
    pytest.mark.parametrize(
        ("count", "precision"), [(4096, "float32"), (4096, "bfloat16"), (1, "float32")]
    ),
    pytest.mark.parametrize("shape", SHAPES.values(), ids=SHAPES),
]


@pytest.fixture(autouse=True)
def fresh():
    """Keeps the compiled baselines, which two tests share."""
    with torch._dynamo.config.patch(recompile_limit=64):
        yield


@cache
def contenders(shape, count, precision, device):
    noise = torch.randn(200, generator=torch.Generator().manual_seed(0))
    vae = VAE(*shape, REFERENCE)
    plainly_cast = vae if precision == "float32" else InBFloat16(cast_layers(deepcopy(vae)))
    scorer, for_baseline = (
        AVOID(network, LSTMPrior(), Complexity(shape[1] * 5 // 8, 1.0, 100.0), noise)
        .to(device)
        .eval()
        .requires_grad_(False)
        for network in (for_scoring(vae, precision), plainly_cast)
    )
    trial = crops(min(count, 4096 if device.type == "cuda" else 128), shape).to(device)
    return scorer, *stock.avoid(for_baseline, trial, precision)


def network_flop(shape, architecture):
    vae = VAE(*shape, architecture).to("meta")
    with FlopCounterMode(display=False) as counter:
        vae.decode(vae.encode(torch.zeros(1, *shape, device="meta"))[0])
    return counter.get_total_flops()


def test_scorer(race, device, precisions, model_file, shape, count, precision, ours):
    if precision not in precisions:
        pytest.skip(f"this device has no {precision}")
    scorer, name, baseline = contenders(shape, count, precision, device)
    on_host = crops(count, shape)
    images = on_host.to(device)
    case = f"{ours}, {precision}, {count:,} of {named(shape)}"
    baselines, dtype = {name: partial(baseline, images)}, getattr(torch, precision)
    if ours == "same weights":
        flop = network_flop(shape, REFERENCE) + 400 * sum(
            map(torch.numel, scorer.prior.parameters())
        )
        work = Work(count * flop, sum(weight.nbytes for weight in scorer.parameters()), dtype)
        results = race(f"`AVOID`, {case}", partial(scorer, images), baselines, work)
        assert_close(*results, rtol=5e-3, atol=0)
        return
    detector = Detector.load(model_file(shape), device=device, precision=precision)
    tensors = detector.scorer().state_dict()
    banks = [tensor.numel() for key, tensor in tensors.items() if key.endswith("bank")]
    flop = network_flop(shape, None) + 2 * sum(banks)
    work = Work(count * flop, sum(tensor.nbytes for tensor in tensors.values()), dtype)
    job = partial(detector.score_samples, on_host.numpy())
    scores, _ = race(f"`Detector`, {case}", job, baselines, work)
    assert banks == [4096 * 128] * 2
    assert scores[0] == pytest.approx(detector.scorer()(images[:1]).item(), rel=0.05, abs=0.1)
