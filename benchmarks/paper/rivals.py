"""Other unsupervised scores, on the detector's data, network and number of training steps.

Each function trains what it needs, and returns named scorers of uint8 images. Higher is normal.
Where a method asks for log p(x), it gets the IWAE bound, which is less noisy than the ELBO.
"""

import math
import pickle
from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from scipy.stats import gaussian_kde
from sklearn.decomposition import PCA
from sklearn.pipeline import make_pipeline
from sklearn.svm import OneClassSVM
from torch import Tensor

from avoid_ext.models import VAE, encode, standard_kl
from avoid_ext.runtime.chunks import chunks
from avoid_ext.runtime.files import write_atomically
from avoid_ext.scorers import IWAE
from avoid_ext.scorers.compression import file_bits
from avoid_ext.training import Subset, negative_elbo, train_vae

from .diffusion import STEPS
from .pair import Pair
from .shallow_diffusion import WithFixedNoise, trained_model

Scorers = dict[str, Callable[[Tensor], Tensor | np.ndarray]]

ENSEMBLE = 5
# These are the defaults in the code of Xiao et al., as is the larger share.
REGRET_STEPS, REGRET_ADAM = 100, {"lr": 2e-4, "weight_decay": 5e-5}
CORRUPTED_SHARES = (0.05, 0.2)


def ours(pair: Pair) -> Scorers:
    score = pair.detector().score_samples
    return {f"`{name}`": partial(score, method=name) for name in ("joint", "avoid", "elbo")}


def input_complexity(pair: Pair) -> Scorers:
    """Serrà et al.: the likelihood plus the length of a PNG file, both in nats."""
    iwae = pair.detector().scorer("iwae")
    return {"Input complexity": lambda x: iwae(x) + math.log(2) * file_bits(x, "png")}


def waic(pair: Pair) -> Scorers:
    """Choi et al. (Eq. 67): the mean less the variance, over VAEs from different seeds."""
    members = [pair.detector(seed).scorer("iwae") for seed in range(ENSEMBLE)]

    def score(images: Tensor) -> Tensor:
        likelihoods = torch.stack([iwae(images) for iwae in members])
        return likelihoods.mean(0) - likelihoods.var(0, correction=0)

    return {"WAIC, five VAEs": score}


def likelihood_regret(pair: Pair) -> Scorers:
    """Xiao et al.: minus what the IWAE bound gains when the encoder is fitted to the one image."""
    iwae = pair.detector().scorer("iwae")

    def score_one(image: Tensor) -> Tensor:
        tuned, generator = deepcopy(iwae), torch.Generator().manual_seed(0)
        encoder = torch.nn.ModuleList([tuned.vae.stem, tuned.vae.down, tuned.vae.to_posterior])
        adam = torch.optim.Adam(encoder.requires_grad_().parameters(), **REGRET_ADAM, fused=True)
        for _ in range(REGRET_STEPS):
            adam.zero_grad()
            negative_elbo(tuned.vae, image, generator).backward()
            adam.step()
        return iwae(image) - tuned(image)

    return {"Likelihood regret": lambda images: torch.cat(list(map(score_one, images.split(1))))}


@dataclass(frozen=True)
class Corrupted(Subset):
    """At every load, a share of the values is replaced by uniformly random ones."""

    share: float = 0.0

    def load(self) -> Tensor:
        images = super().load()
        replaced = torch.rand(images.shape) < self.share
        return torch.where(replaced, torch.randint_like(images, 256), images)


def likelihood_ratio(pair: Pair) -> Scorers:
    """Ren et al.: the likelihood, less that under a model of corrupted images."""

    iwae = pair.detector().scorer("iwae")

    def train(share: float, vae: VAE) -> None:
        images, held_out = (Corrupted(**vars(part), share=share) for part in pair.splits)
        train_vae(vae, images, Subset.of(held_out.load()), pair.budget)

    def ratio(share: float) -> Callable[[Tensor], Tensor]:
        vae = pair.trained(f"background {share}", partial(VAE, *pair.shape), partial(train, share))
        background = IWAE(vae, iwae.noise)
        return lambda images: iwae(images) - background(images)

    return {f"Likelihood ratio, {share:.0%} corrupted": ratio(share) for share in CORRUPTED_SHARES}


def hierarchical_ratio(pair: Pair) -> Scorers:
    """HVK's score (Havtorn et al.), on Shallow-Diffusion's ten levels and not their own model."""
    model = trained_model(pair)
    return {
        f"LLR>{k}": WithFixedNoise(partial(model.likelihood_ratio, skipped=k), model.latent)
        for k in range(1, STEPS, 2)
    }


def density_of_states(pair: Pair) -> Scorers:
    """Morningstar et al.: how usual five of the VAE's statistics are among training images."""
    elbo, iwae = (pair.detector().scorer(method) for method in ("elbo", "iwae"))

    def statistics(images: Tensor) -> Tensor:
        mean, logvar = encode(elbo.vae, images)
        rate, entropy = standard_kl(mean, logvar), 0.5 * logvar.sum(1)  # less a constant
        return torch.stack([rate, entropy, rate + entropy, elbo(images) + rate, iwae(images)], 1)

    def describe(images: Tensor) -> np.ndarray:
        return torch.cat([statistics(chunk) for chunk in chunks(images)]).double().numpy()

    usual = describe(pair.sample.load())
    densities = [gaussian_kde(values) for values in usual.T]
    # The cross-entropy is the sum of two others, so whitening would divide by zero on a fifth axis.
    machine = make_pipeline(PCA(4, whiten=True), OneClassSVM()).fit(usual)

    def product(images: Tensor) -> np.ndarray:
        return sum(kde.logpdf(x) for kde, x in zip(densities, describe(images).T, strict=True))

    return {"DoSE, KDE": product, "DoSE, SVM": lambda x: machine.score_samples(describe(x))}


def pyod(pair: Pair) -> Scorers:
    """PyOD's VAE with its defaults, for as many epochs, on all the images."""
    from pyod.models.vae import VAE as PyodVAE

    def flat(images: Tensor) -> np.ndarray:
        return (images.flatten(1) / 255).numpy()

    if not (path := pair.path("pyod", ".pickle")).exists():
        model = PyodVAE(epoch_num=pair.epochs, device="cpu", verbose=0)
        model.fit(flat(pair.images.load()))
        write_atomically(path, pickle.dumps(model))
    model = pickle.loads(path.read_bytes())
    return {"PyOD's VAE": lambda images: -model.decision_function(flat(images))}


CONTENDERS = (
    ours,
    input_complexity,
    waic,
    likelihood_regret,
    likelihood_ratio,
    hierarchical_ratio,
    density_of_states,
    pyod,
)
