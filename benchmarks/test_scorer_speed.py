"""Whole scores beside the fastest other runtimes, on the same weights, precision and threads."""

from functools import cache, partial

import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

from avoid_ext import Detector
from avoid_ext.models import REFERENCE, VAE, LSTMPrior, for_scoring
from avoid_ext.scorers import AVOID, Complexity

from .peers import Peer
from .pictures import SHAPES, crops, named
from .timing import Work

SHIPPED = [(3, 32, 32), (1, 32, 32), (3, 64, 64), (1, 64, 64)]


@pytest.fixture(autouse=True)
def fresh():
    """Keeps the compiled stages, which several tests share."""
    with torch._dynamo.config.patch(recompile_limit=256, accumulated_recompile_limit=4096):
        yield


def work_of(scorer, vae, count, precision):
    """The products of the layers, and of the prior or the memory banks; and reading the weights."""
    with FlopCounterMode(display=False) as counter, torch.no_grad():
        vae.decode(vae.encode(vae.stem.bias.new_zeros(1, *vae.shape))[0])
    tensors = scorer.state_dict()
    uses = {"prior": 2 * vae.architecture.latent, "bank": 2}
    more = sum(uses[word] * x.numel() for word in uses for key, x in tensors.items() if word in key)
    size = sum(tensor.nbytes for tensor in tensors.values())
    return Work(count * (counter.get_total_flops() + more), size, getattr(torch, precision))


def race_peer(race, case, ours, peer, images, work):
    """The scores must agree within a share of their size."""
    peer(images, names := {})
    baseline = {
        ", ".join(f"{stage}: {name}" for stage, name in names.items()): partial(peer, images)
    }
    found, wanted = (torch.as_tensor(x).cpu() for x in race(case, ours, baseline, work))
    assert (found - wanted).abs().mean() <= (0.05 if peer.reduced else 0.002) * found.abs().mean()


@cache
def loaded(path, device):
    """The scorers and their VAE, whose stages the peers share between precisions."""
    model = Detector.load(path, device=device)._model
    return model.scorers, model.networks.vae


@cache
def reference_scorer(shape, device):
    noise = torch.randn(200, generator=torch.Generator().manual_seed(0))
    scorer = AVOID(
        VAE(*shape, REFERENCE), LSTMPrior(), Complexity(shape[1] * 5 // 8, 1.0, 100.0), noise
    )
    return scorer.to(device).eval().requires_grad_(False)


@pytest.mark.parametrize("method", ["joint", "avoid"])
@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
@pytest.mark.parametrize("count", [4096, 1])
@pytest.mark.parametrize("shape", SHIPPED, ids=named)
def test_as_shipped(race, device, precisions, model_file, shape, count, precision, method):
    if precision not in precisions:
        pytest.skip(f"this device has no {precision}")
    (scorers, vae), images = loaded(model_file(shape), device), crops(count, shape)
    detector = Detector.load(model_file(shape), device=device, precision=precision)
    race_peer(
        race,
        f"`{method}`, {precision}, {count:,} of {named(shape)}",
        partial(detector.score_samples, images.numpy(), method),
        Peer(scorers[method], vae, precision == "bfloat16"),
        images.to(device),
        work_of(scorers[method], vae, count, precision),
    )


@pytest.mark.parametrize("baseline", ["stock PyTorch", "the peers"])
@pytest.mark.parametrize(
    ("count", "precision"), [(4096, "float32"), (4096, "bfloat16"), (1, "float32")]
)
@pytest.mark.parametrize("shape", SHAPES.values(), ids=SHAPES)
def test_reference_network(race, device, precisions, shape, count, precision, baseline):
    if precision not in precisions:
        pytest.skip(f"this device has no {precision}")
    exact, images = reference_scorer(shape, device), crops(count, shape).to(device)
    ours = AVOID(for_scoring(exact.vae, precision), exact.prior, exact.complexity, exact.noise)
    race_peer(
        race,
        f"`AVOID` on the reference network, {precision}, {count:,} of {named(shape)}, {baseline}",
        partial(ours, images),
        Peer(exact, exact.vae, precision == "bfloat16", baseline == "stock PyTorch"),
        images,
        work_of(exact, exact.vae, count, precision),
    )
