"""Trains the diffusion model and its priors, and scores as for the VAE (Table 17)."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from avoid_ext.models import VAE, encode
from avoid_ext.runtime.chunks import chunks
from avoid_ext.scorers import Scorer
from avoid_ext.training import Budget, Loop, Subset, calibrate_dec
from avoid_ext.training.plan import PRIOR_STEPS
from avoid_ext.training.prior import LEARNING_RATE as PRIOR_LEARNING_RATE
from avoid_ext.training.vae import LEARNING_RATE

from ..results import Results, markdown
from .diffusion import STEPS, Diffusion, PostHocPriors
from .pair import Pair
from .quoted import DIFFUSION
from .scores import HEADER, cells

PRIOR_IMAGES, PRIOR_HELD_OUT_IMAGES = 8000, 500


class WithFixedNoise(Scorer):
    """`function(images, noise)`, with one draw that all images share, as the package's have."""

    def __init__(self, function: Callable[[Tensor, Tensor], Tensor], latent: int) -> None:
        super().__init__()
        self.function = function
        self.noise = torch.randn(STEPS, 1, latent, generator=torch.Generator().manual_seed(0))

    def score(self, images: Tensor) -> Tensor:
        return torch.cat([self.function(chunk, self.noise) for chunk in chunks(images)])


def minimise(loss, module, latent: int, train: Subset, held_out: Subset, budget, rate) -> None:
    """The package's loop, on `loss(images, noise)`."""
    load, fixed = train.loader(), WithFixedNoise(loss, latent)

    def batch_loss(positions: Tensor, generator: torch.Generator) -> Tensor:
        noise = torch.randn(STEPS, len(positions), latent, generator=generator)
        return loss(load(positions), noise).mean()

    def held_out_loss() -> float:
        return held_out.map(fixed).mean().item()

    loop = Loop(module, batch_loss, held_out_loss, count=len(train), learning_rate=rate, seed=0)
    loop.run(budget, f"Training {type(module).__name__}")


def trained_model(pair: Pair) -> Diffusion:
    def train(model: Diffusion) -> None:
        def loss(images: Tensor, noise: Tensor) -> Tensor:
            return -model.elbo(images, noise)

        minimise(loss, model, model.latent, *pair.splits, pair.budget, LEARNING_RATE)

    return pair.trained("diffusion", lambda: Diffusion(VAE(*pair.shape)), train)


def trained_priors(pair: Pair, model: Diffusion) -> PostHocPriors:
    def train(priors: PostHocPriors) -> None:
        def loss(images: Tensor, noise: Tensor) -> Tensor:
            return priors.kl(model.chain(*encode(model.vae, images), noise))

        images, held_out = pair.splits
        parts = images.select(slice(PRIOR_IMAGES)), held_out.select(slice(PRIOR_HELD_OUT_IMAGES))
        minimise(loss, priors, model.latent, *parts, Budget(PRIOR_STEPS), PRIOR_LEARNING_RATE)

    return pair.trained("diffusion priors", partial(PostHocPriors, model.latent), train)


def measure(pair: Pair) -> Results:
    model = trained_model(pair)
    priors = trained_priors(pair, model)

    def post_hoc(images: Tensor, noise: Tensor) -> Tensor:
        likelihood, chain = model(images, noise)
        return likelihood - priors.kl(chain)  # Eq. 65

    scorers = [WithFixedNoise(function, model.latent) for function in (model.elbo, post_hoc)]
    complexity, found = calibrate_dec(scorers[1], pair.sample), {}
    for name, images in pair.main_sets.items():
        elbo, php, reward = (function(images) for function in (*scorers, complexity))
        found[name] = {"elbo": elbo, "php": php, "dec": elbo + reward, "avoid": php + reward}
    return found


def table(pairs: list[Pair]) -> str:
    rows = [
        [
            pair.title,
            *cells([pair.results("diffusion", measure)], pair.outliers, DIFFUSION[pair.name]),
        ]
        for pair in pairs
    ]
    return markdown("Shallow-Diffusion", ["Pair", *HEADER], rows)
