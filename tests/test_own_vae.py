from copy import deepcopy

import pytest
import torch
from torch import nn
from torch.nn import functional

from avoid_ext import Detector
from avoid_ext.models import VAE
from avoid_ext.report.metrics import measure
from avoid_ext.runtime.options import METHODS
from false_alarms import assert_promised


class Bernoulli(nn.Module):
    def __init__(self, latent=12, axes=()):
        super().__init__()
        self.encoder = nn.Sequential(nn.Flatten(), nn.Dropout(0.1), nn.Linear(784, 2 * latent))
        self.decoder = nn.Sequential(nn.Linear(latent, 784), nn.Unflatten(1, (1, 28, 28)))
        self.axes = axes

    def encode(self, images):
        return self.encoder(images).chunk(2, dim=1)

    def log_likelihood(self, z, images):
        costs = functional.binary_cross_entropy_with_logits(
            self.decoder(z), images, reduction="none"
        )
        return -costs.sum(self.axes) if self.axes else -costs


@pytest.fixture(scope="module")
def trained(clothes):
    torch.manual_seed(0)
    detector = Detector(device="cpu", vae=Bernoulli()).fit(clothes[0][:1000], epochs=15)
    return detector.scorer("elbo").vae.train().requires_grad_()


@pytest.mark.parametrize("axes", [(), (1,), (1, 2, 3)])
def test_a_trained_vae_is_used_as_it_is(trained, clothes, digits, tmp_path, axes):
    mine = deepcopy(trained)
    mine.axes = axes
    detector = Detector(device="cpu", vae=mine)
    detector.fit(clothes[0][:600], epochs=0, calibration=clothes[0][2000:2100])
    assert mine.training
    assert all(weight.requires_grad for weight in mine.parameters())
    assert all(map(torch.equal, detector.scorer("elbo").vae.parameters(), trained.parameters()))
    assert measure(*map(detector.score_samples, (clothes[1][:300], digits))).auroc > 98
    assert detector.is_ood(digits).mean() > 0.9

    detector.save(tmp_path / "model")
    before = deepcopy((blank := Bernoulli(axes=axes)).state_dict())
    loaded = Detector.load(tmp_path / "model", device="cpu", vae=blank)
    torch.testing.assert_close(blank.state_dict(), before, rtol=0, atol=0)
    assert all(map(torch.equal, loaded.vae.parameters(), trained.parameters()))
    for method in METHODS:
        assert (
            loaded.score_samples(digits, method) == detector.score_samples(digits, method)
        ).all()


def test_p_values_need_images_that_the_vae_has_not_seen(trained, clothes, tmp_path):
    path, images = tmp_path / "model", clothes[1][:200]
    Detector(vae=trained).fit(clothes[0][:200], epochs=0).save(path)
    detector = Detector.load(path, vae=Bernoulli())
    with pytest.raises(ValueError, match=r"calibration=\) or to calibrate"):
        detector.p_values(images)
    assert_promised(detector.calibrate(clothes[0][2000:2300]), clothes[1])

    with pytest.raises(ValueError, match=r"vae=Bernoulli\(\)"):
        Detector.load(path)
    other = Bernoulli(latent=5)
    bias = other.decoder[0].bias.clone()
    with pytest.raises(ValueError, match="does not match the saved Bernoulli"):
        Detector.load(path, vae=other)
    assert torch.equal(other.decoder[0].bias, bias)


def test_a_vae_that_comes_trained_promises_nothing_on_the_images_it_is_given(trained, clothes):
    images, ours = clothes[0][:150], VAE(1, 28, 28)
    for new in (Bernoulli(), ours):
        assert Detector(vae=new, methods=()).fit(images, epochs=1).summary.calibration == 30
    ours = Detector(vae=ours, methods="elbo").fit(images, epochs=1).scorer("elbo").vae
    for vae in (trained, ours.requires_grad_()):
        detector = Detector(vae=vae, methods=()).fit(images, epochs=1)
        with pytest.raises(ValueError, match="images that the VAE has never seen"):
            detector.is_ood(images)
        assert_promised(
            detector.fit(images, epochs=1, calibration=clothes[0][2000:2200]), clothes[1]
        )


def test_dropout_neither_reads_nor_moves_the_callers_generator(clothes):
    mine, scores = Bernoulli(), []
    for seed in (1, 2):
        state = torch.manual_seed(seed).get_state()
        detector = Detector(device="cpu", vae=mine).fit(clothes[0][:150], epochs=2)
        assert torch.equal(torch.get_rng_state(), state)
        scores.append(detector.score_samples(clothes[1][:5]).tolist())
    assert scores[0] == scores[1]


@pytest.mark.parametrize(
    ("methods", "message"),
    [
        ({"encode": lambda self, x: x.flatten(1)}, r"must return \(mean, logvar\)"),
        ({"encode": lambda self, x: self.encoder(x[..., 1:])}, "set size="),
        ({"log_likelihood": lambda self, z, x: x.sum()}, r"must return \[B\]"),
        ({"log_likelihood": lambda self, z, x: (-x).log()}, "NaN or infinity"),
    ],
)
def test_a_vae_that_breaks_the_protocol(clothes, methods, message):
    with pytest.raises(ValueError, match=message):
        Detector(vae=type("Broken", (Bernoulli,), methods)()).fit(clothes[0][:120], epochs=0)


def test_a_float64_vae_that_keeps_its_last_activation(trained, clothes):
    mine = deepcopy(trained).double()
    mine.last = mine.encoder(clothes[0][:2].double())
    scores = [
        Detector(device="cpu", vae=vae)
        .fit(clothes[0][:120], epochs=0)
        .score_samples(clothes[1][:5])
        for vae in (mine, trained)
    ]
    assert (scores[0] == scores[1]).all()


def test_a_frozen_vae_cannot_be_trained(clothes):
    with pytest.raises(ValueError, match="frozen; pass epochs=0"):
        Detector(vae=Bernoulli().requires_grad_(False)).fit(clothes[0][:120], epochs=1)


def test_a_module_that_is_no_vae(clothes):
    with pytest.raises(TypeError, match=r"encode\(images\), got Linear"):
        Detector(vae=nn.Linear(1, 1)).fit(clothes[0][:120], epochs=0)
