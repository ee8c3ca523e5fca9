"""Whether PHP falls short only because the detector's prior trains for a few hundred steps."""

from functools import partial

import torch
from torch import Tensor
from torch.distributions import MultivariateNormal

from avoid_ext.models import LSTMPrior
from avoid_ext.scorers import PHP
from avoid_ext.training import Budget, posteriors_of, train_prior

from ..results import Results, auroc, markdown
from .pair import Pair

LONG_STEPS = 4000
PRIORS = {
    "elbo": "N(0, I)",
    "php": "The detector's LSTM",
    "longer": f"The LSTM, up to {LONG_STEPS:,} steps",
    "gaussian": "A full-covariance Gaussian",
}


class GaussianPrior:
    """With the moments of some posteriors' mixture. It offers the `kl` that PHP calls."""

    def __init__(self, mean: Tensor, logvar: Tensor) -> None:
        self.gaussian = MultivariateNormal(mean.mean(0), mean.T.cov() + logvar.exp().mean(0).diag())

    def kl(self, z: Tensor, mean: Tensor, logvar: Tensor) -> Tensor:
        posteriors = MultivariateNormal(mean, scale_tril=(0.5 * logvar).exp().diag_embed())
        return torch.distributions.kl_divergence(posteriors, self.gaussian)


def measure(pair: Pair) -> Results:
    scorers = {method: pair.detector().scorer(method) for method in ("elbo", "php")}
    vae, noise = scorers["elbo"].vae, scorers["elbo"].noise
    train, held_out = (posteriors_of(vae, part) for part in pair.splits)
    fit = partial(train_prior, train=train, held_out=held_out, budget=Budget(LONG_STEPS))
    scorers["longer"] = PHP(vae, pair.trained("long prior", LSTMPrior, fit), noise)
    scorers["gaussian"] = PHP(vae, GaussianPrior(*train), noise)
    return {
        name: {prior: scorers[prior](images) for prior in PRIORS}
        for name, images in pair.main_sets.items()
    }


def table(pairs: list[Pair]) -> str:
    rows = []
    for pair in pairs:
        found = pair.results("priors", measure)
        for prior, label in PRIORS.items():
            gains = [(scores[prior] - scores["elbo"]).mean() for scores in found.values()]
            figures = [*gains, auroc(found, pair.outliers, prior)]
            rows.append([pair.title, label, *(f"{figure:.1f}" for figure in figures)])
    header = ["Pair", "Prior", "Nats gained on normal images", "On outliers", "AUROC of PHP"]
    return markdown("Better priors", header, rows)
