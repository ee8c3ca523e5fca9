import itertools
import math
import time

import pytest
import torch
from torch import nn

from avoid_ext.models import VAE, Architecture, LSTMPrior, standard_kl
from avoid_ext.scorers import PHP
from avoid_ext.training import Budget, Subset, calibrate_dec, train_prior, train_vae
from avoid_ext.training.checkpoint import Checkpoint
from avoid_ext.training.loop import PATIENCE, Loop
from avoid_kernels import reference

TINY = Architecture(latent=8, widths=(4, 8, 8))


class Line:
    """One weight whose loss has slope one, so that each Adam step moves it by the learning rate."""

    def __init__(self, held_out=None, poison=()):
        self.module = nn.Linear(1, 1, bias=False)
        nn.init.zeros_(self.module.weight)
        self.path, self.poison = [], poison
        held_out = held_out or (lambda: self.module.weight.item())
        self.loop = Loop(self.module, self.loss, held_out, count=64, learning_rate=1.0, seed=0)

    def loss(self, positions, generator):
        self.path.append(self.module.weight.item())
        return self.module.weight.sum() * (math.nan if len(self.path) in self.poison else 1)

    def rates(self):
        return -torch.tensor(self.path).diff()


def test_the_rate_warms_up_holds_and_falls_with_the_steps():
    line = Line()
    assert line.loop.run(Budget(steps=100), "").steps == 100
    assert line.rates()[[0, 30, 75, 98]].tolist() == pytest.approx([0.05, 1, 0.5, 0.04], abs=1e-3)


def test_the_rate_falls_with_the_clock(monkeypatch):
    line = Line()
    monkeypatch.setattr(time, "monotonic", lambda: float(len(line.path)))
    assert line.loop.run(Budget(steps=10_000, seconds=100), "").steps == 100
    assert line.rates()[[30, 75, 98]].tolist() == pytest.approx([1, 0.5, 0.04], abs=1e-3)


def test_the_checkpoint_is_saved_every_half_minute(monkeypatch, tmp_path):
    line, saved = Line(), []
    monkeypatch.setattr(time, "monotonic", lambda: float(len(line.path)))
    checkpoint = Checkpoint(tmp_path / "checkpoint", {})
    line.module.weight.register_hook(
        lambda _: saved.append(Checkpoint(checkpoint.path, {}).found[1]["steps"])
    )
    line.loop.run(Budget(steps=100), "", checkpoint)
    assert sorted(set(saved)) == [0, 30, 60, 90]


def test_a_stall_ends_training_and_the_best_weights_are_kept():
    losses = itertools.chain([3.0, 2.0, 1.0], itertools.repeat(1.5))
    line = Line(held_out=lambda: next(losses))
    outcome = line.loop.run(Budget(steps=10_000), "")
    assert (outcome.steps, outcome.loss) == (40 * (2 + PATIENCE), 1.0)
    assert line.module.weight.item() == line.path[80]


def test_a_diverging_step_is_skipped():
    line = Line(poison={30})
    line.loop.run(Budget(steps=100), "")
    assert line.rates()[28:31].tolist() == pytest.approx([1, 0, 1], abs=1e-3)


def test_vae_training_raises_the_elbo(clothes):
    train, held_out = Subset.of(clothes[0][:640]), Subset.of(clothes[1][:100])
    before, after = (
        train_vae(VAE(1, 28, 28, TINY), train, held_out, Budget(steps=steps)).loss
        for steps in (0, 150)
    )
    assert after < 0.8 * before


def test_a_resumed_run_ends_with_the_same_weights(clothes, tmp_path):
    train, held_out = Subset.of(clothes[0][:300]), Subset.of(clothes[1][:50])
    path, budget = tmp_path / "checkpoint", Budget(steps=60)
    whole, broken, resumed = (VAE(1, 28, 28, TINY) for _ in range(3))
    train_vae(whole, train, held_out, budget)

    steps = itertools.count()

    def interrupt(z, images):
        if next(steps) == 47:
            raise KeyboardInterrupt
        return VAE.reconstruction_loss(broken, z, images)

    broken.reconstruction_loss = interrupt
    with pytest.raises(KeyboardInterrupt):
        train_vae(broken, train, held_out, budget, checkpoint=Checkpoint(path, {"seed": "0"}))
    checkpoint = Checkpoint(path, {"seed": "0"})
    assert checkpoint.found[1]["steps"] == 47
    train_vae(resumed, train, held_out, budget, checkpoint=checkpoint)
    assert all(map(torch.equal, whole.parameters(), resumed.parameters()))
    with pytest.raises(ValueError, match="other seed"):
        Checkpoint(path, {"seed": "1"})


def test_the_prior_learns_what_the_standard_normal_misses():
    mean = torch.randn(1200, 1).expand(-1, 6).contiguous()
    logvar = torch.full_like(mean, -4.0)
    train, held_out = (mean[:1000], logvar[:1000]), (mean[1000:], logvar[1000:])
    outcome = train_prior(LSTMPrior(), train, held_out, Budget(steps=200))
    assert outcome.loss < 0.5 * standard_kl(*held_out).mean()


@pytest.fixture
def php():
    return PHP(VAE(1, 28, 28, TINY), LSTMPrior(), torch.zeros(8))


def test_dec_cancels_the_mean_php(php, clothes):
    images = clothes[0][:200]
    complexity = calibrate_dec(php, Subset.of(images), n_id=10)
    errors = reference.rank_errors(reference.singular_values(images), 28 * 28)
    assert complexity.tolerance == pytest.approx(errors[:, 9].mean().item(), rel=1e-4)
    assert complexity(images).mean() / php(images).mean() == pytest.approx(-1, 1e-4)  # Eq. 16


@pytest.mark.parametrize("n_id", [None, 1, 27])
@pytest.mark.parametrize("noisy", [0, 10, 90])
def test_dec_stays_bounded_and_positive(php, n_id, noisy):
    images = torch.zeros(100, 1, 28, 28, dtype=torch.uint8)
    images[:noisy].random_(256)
    complexity = calibrate_dec(php, Subset.of(images), n_id)
    assert complexity.tolerance >= 0.05
    assert 0 < complexity.weight <= 10.001 * php(images).mean().abs()
