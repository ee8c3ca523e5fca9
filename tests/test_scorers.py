"""The paper's scores against its equations, written out in float64."""

import math
from copy import deepcopy

import pytest
import torch
from torch.distributions import Normal, kl_divergence
from torch.testing import assert_close

from avoid_ext.runtime.options import METHODS
from avoid_ext.scorers import ELBO, Complexity
from avoid_kernels import reference


@pytest.fixture
def images(clothes, digits):
    return torch.cat([clothes[1][:5], digits[:3]])


def terms(scorer, images, noise):
    vae = deepcopy(scorer.vae).double()
    mean, logvar = vae.encode(images.double() / 255)
    posterior = Normal(mean, (logvar / 2).exp())
    z = mean + posterior.scale * noise
    return reference.mixture_log_prob(vae.decode(z), images), posterior, z


@pytest.mark.parametrize("method", ["elbo", "php", "dec", "avoid"])
def test_equations_10_to_12(detector, images, method):
    scorer = detector.scorer(method)
    likelihood, posterior, z = terms(scorer, images, scorer.noise)
    prior = Normal(0, 1)
    if method in ("php", "avoid"):
        mean, logvar = deepcopy(scorer.prior).double()(z)
        prior = Normal(mean, (logvar / 2).exp())
    want = likelihood - kl_divergence(posterior, prior).sum(1)
    if method in ("dec", "avoid"):
        n_id, ranks = 17, reference.rank_search(images, scorer.complexity.tolerance).double()
        tent = torch.where(ranks < n_id, ranks / n_id, (n_id - (ranks - n_id)) / n_id)
        want += scorer.complexity.weight * tent
    assert_close(scorer(images).double(), want, rtol=1e-5, atol=1e-2)


def test_equation_44(detector, images):
    scorer = detector.scorer("iwae")
    weights = []
    for noise in scorer.noise:
        likelihood, posterior, z = terms(scorer, images, noise)
        weights.append(likelihood + (Normal(0, 1).log_prob(z) - posterior.log_prob(z)).sum(1))
    want = torch.stack(weights).logsumexp(0) - math.log(16)
    assert_close(scorer(images).double(), want, rtol=1e-5, atol=1e-2)


def test_complexity_is_a_tent():
    images = torch.stack([torch.diag((torch.arange(8) < rank) * 255) for rank in (1, 2, 3, 8)])
    reward = Complexity(n_id=2, tolerance=0.1, weight=10)(images[:, None].byte())
    assert reward.tolist() == [5, 10, 5, -20]


@pytest.mark.parametrize("method", METHODS)
def test_compiles_whole_and_exports_for_any_batch(detector, images, method):
    scorer = detector.scorer(method)
    want = scorer(images)
    torch.compiler.reset()
    compiled = torch.compile(scorer, fullgraph=True, backend="aot_eager")
    assert_close(compiled(images), want, rtol=1e-5, atol=1e-3)  # it sums in another order
    batch = {0: torch.export.Dim.DYNAMIC}
    exported = torch.export.export(scorer, (images[:3],), dynamic_shapes=(batch,))
    assert_close(exported.module()(images), want, rtol=1e-5, atol=1e-3)


@pytest.mark.parametrize("method", ["avoid", "joint"])
def test_compiles_to_native_code(detector, images, method):
    scorer = detector.scorer(method)
    torch.compiler.reset()
    compiled = torch.compile(scorer, fullgraph=True)
    assert_close(compiled(images), scorer(images), rtol=1e-5, atol=2e-3)


def test_a_handed_out_scorer_is_a_copy(detector, images):
    before = detector.score_samples(images, "elbo")
    detector.scorer("elbo").vae.stem.weight.zero_()
    assert (detector.score_samples(images, "elbo") == before).all()


def test_an_overflowing_vae_gives_the_lowest_score(detector, images):
    vae = detector.scorer("elbo").vae
    vae.head.bias.fill_(torch.nan)
    assert (ELBO(vae, torch.zeros(200))(images) == torch.finfo().min).all()


def test_floats_are_refused(detector, images):
    with pytest.raises(ValueError, match=r"uint8 \[B, C, H, W\], got torch.float32"):
        detector.scorer("elbo")(images / 255)
