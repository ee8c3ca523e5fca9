"""The mathematics behind benchmarks/paper, each piece against a case whose answer is known."""

import math
from types import SimpleNamespace

import pytest
import torch
from torch.testing import assert_close

from avoid_ext.models import VAE, Architecture, encode, log_likelihood, standard_kl
from benchmarks.paper import rivals, toy
from benchmarks.paper.diffusion import KEPT, STEPS, Diffusion, PostHocPriors, posteriors
from benchmarks.paper.gap import divergence_bounds
from benchmarks.paper.toy_models import AggregatePosterior, LinearVAE

LATENT = 4


@pytest.fixture
def diffusion():
    return Diffusion(VAE(1, 28, 28, Architecture(latent=LATENT))).requires_grad_(False)


def scramble(module):
    for weight in module.parameters():
        weight.add_(0.05 * torch.randn_like(weight))
    return module


def many_copies(count=20_000):
    """One posterior q(z_1 | x), and noise for many chains."""
    mean, logvar = torch.tensor([[2.0, -1, 0, 0.5], [-4, -1, 0, 0.5]])
    return mean.expand(count, -1), logvar.expand(count, -1), torch.randn(STEPS, count, LATENT)


def test_a_trained_linear_vae_reaches_the_closed_form():
    points = toy.draw(500, 3)
    solved, trained = LinearVAE().solve(points), LinearVAE()
    assert solved.distance(trained) > 0.1
    assert solved.distance(trained.fit(points)) < 1e-4


@torch.no_grad()
def test_the_closed_form_has_a_tight_bound():
    points = toy.draw(500, 3)
    marginal = torch.distributions.MultivariateNormal(0 * points[0], points.T.cov(correction=0))
    assert_close(LinearVAE().solve(points).elbo(points), marginal.log_prob(points))


@torch.no_grad()
def test_php_gains_the_divergence_of_the_aggregate_posterior():
    """Eq. 14 less Eq. 7."""
    points = toy.draw(500, 3)
    vae = LinearVAE().solve(points)
    aggregate = AggregatePosterior(vae, points)
    gain = (aggregate.php(points) - vae.elbo(points)).mean().item()
    assert gain == pytest.approx(aggregate.divergence(), abs=1e-3)
    assert gain > 0.2


def test_the_bounds_meet_on_a_known_divergence():
    torch.manual_seed(1)  # the estimate's own noise comes from seed 0
    mean, logvar = 1 + 0.5 * torch.randn(2000, 2), torch.full((2000, 2), math.log(0.25))
    known = standard_kl(torch.ones(1, 2), torch.full((1, 2), math.log(0.5))).item()
    for bound in divergence_bounds(mean, logvar):
        assert bound.mean().item() == pytest.approx(known, abs=0.1)


def test_the_bounds_bracket_the_divergence_of_two_modes():
    mean, logvar = torch.tensor([[3.0], [-3.0]]).repeat(1000, 1), torch.zeros(2000, 1)
    below, above = (bound.mean().item() for bound in divergence_bounds(mean, logvar))
    assert above == pytest.approx(4.5 - math.log(2), abs=0.3)
    assert below < above - 0.3


def test_chains_drawn_from_the_top_follow_the_forward_process():
    mean, logvar, noise = many_copies()
    z, _, _ = posteriors(mean, logvar, noise)
    added = (z[1:] - KEPT.sqrt() * z[:-1]) / (1 - KEPT).sqrt()
    sources = torch.cat([((z[0] - mean) / (0.5 * logvar).exp())[None], added])
    columns = sources.permute(0, 2, 1).flatten(0, 1)
    assert columns.mean(1).abs().max() < 0.04
    assert_close(columns.cov(), torch.eye(STEPS * LATENT), rtol=0, atol=0.05)


def test_a_new_diffusion_model_has_the_vaes_divergence(diffusion):
    mean, logvar, noise = many_copies()
    divergence = diffusion.chain(mean, logvar, noise).kl().sum(0).mean()
    assert_close(divergence, standard_kl(mean, logvar)[0], rtol=0.01, atol=0)


@torch.no_grad()
def test_new_priors_equal_the_model_and_see_no_later_coordinate(diffusion):
    chain, priors = scramble(diffusion).chain(*many_copies(5)), PostHocPriors(LATENT)
    assert_close(priors.kl(chain), chain.kl().sum(0))
    prior, z, above = scramble(priors[0]), chain.standard[0], chain.z[1]
    moved = (prior(z + torch.eye(LATENT)[1], above)[0] - prior(z, above)[0]).abs().sum(0)
    assert (moved > 0).tolist() == [False, False, True, True]
    assert (prior(z, above + 1)[0] != prior(z, above)[0]).all()


def test_skipping_levels_decodes_the_priors_mode(diffusion, clothes):
    images, noise = clothes[1][:3], torch.randn(STEPS, 1, LATENT)
    chain = scramble(diffusion).chain(*encode(diffusion.vae, images), noise)
    between = diffusion.reverse(chain.z[1:])[0][1]
    mode = diffusion.reverse(between.expand(STEPS - 1, -1, -1))[0][0]
    bound = log_likelihood(diffusion.vae, mode, images) - chain.kl()[2:].sum(0)
    ratio = diffusion.likelihood_ratio(images, noise, skipped=2)
    assert_close(ratio, bound - diffusion.elbo(images, noise), rtol=0, atol=5e-3)


def test_input_complexity_and_regret_point_the_usual_way(detector, clothes, digits):
    pair = SimpleNamespace(detector=lambda: detector)
    (complexity,), (regret,) = (
        rival(pair).values() for rival in (rivals.input_complexity, rivals.likelihood_regret)
    )
    assert complexity(clothes[1][:50]).median() > complexity(digits[:50]).median()
    usual, odd = regret(torch.cat([clothes[1][:1], 255 - clothes[1][:1]]))
    assert odd < usual < 0
