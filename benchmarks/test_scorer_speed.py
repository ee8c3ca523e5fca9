"""The whole scorer beside stock PyTorch on the reference network, and the detector as shipped."""

import timeit
from functools import partial

import pytest
import torch
from torch.testing import assert_close

from avoid_ext import Detector
from avoid_ext.models import REFERENCE, VAE, LSTMPrior
from avoid_ext.scorers import AVOID, Complexity

from . import stock

GROUP = "Whole scorer"


@pytest.fixture(scope="module")
def avoid(device):
    noise = torch.randn(200, generator=torch.Generator().manual_seed(0))
    scorer = AVOID(VAE(3, 32, 32, REFERENCE), LSTMPrior(), Complexity(20, 1.0, 100.0), noise)
    return scorer.to(device).eval().requires_grad_(False)


@pytest.fixture(scope="module")
def detector(photos, device):
    """The banks are filled to their limit, since a large training set's would be."""
    generator = torch.Generator().manual_seed(0)
    noise = torch.randint(-20, 21, (7200, 3, 32, 32), generator=generator)
    pairs = photos.cpu()[torch.randint(len(photos), (2, len(noise)), generator=generator)].short()
    images = (pairs[0] // 2 + pairs[1].mT // 2 + 4 * noise[..., :8, :8].repeat(1, 1, 4, 4)).clamp(
        0, 255
    )
    fitted = Detector(device=device, vae=VAE(3, 32, 32)).fit(images.byte(), epochs=0)
    assert len(fitted.scorer().normality.content_neighbours.bank) == 4096
    return fitted


def fastest(options, run):
    return min(
        options, key=lambda option: min(timeit.repeat(partial(run, option), number=1, repeat=3))
    )


@pytest.mark.parametrize("contender", ["eager", "compiled"])
def test_stock_avoid(race, avoid, photos, batch, contender):
    """The peer takes whichever rank search and chunk size is fastest here."""
    images = photos[:batch]
    ranks = fastest([stock.ranks_by_svd, stock.ranks_by_gram], lambda rank: rank(images, 1.0).cpu())
    peers = {}
    for chunk in {min(batch, size) for size in (8, 32, 256)}:
        peers[chunk] = stock.StockAvoid(avoid, ranks, contender == "compiled")
    with torch._dynamo.config.patch(automatic_dynamic_shapes=False):
        chunk = fastest(peers, lambda size: peers[size](images, size).cpu())
        scores = race(GROUP, contender, partial(peers[chunk], images, chunk))
    assert_close(scores, avoid(images), rtol=1e-3, atol=0)


def test_avoid(race, avoid, photos, batch):
    scores = race(GROUP, "ours, `AVOID` on the same weights", partial(avoid, photos[:batch]))
    assert_close(scores[:1], avoid(photos[:1]), rtol=1e-3, atol=0)


def test_detector(race, detector, photos, batch):
    images = photos[:batch].cpu().numpy()
    scores = race(GROUP, "ours, `Detector` as shipped", partial(detector.score_samples, images))
    assert scores[0] == pytest.approx(detector.scorer()(photos[:1]).item(), abs=0.01)
