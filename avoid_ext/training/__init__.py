"""Fitting. `Detector.fit` runs all of it; the parts below also work on their own."""

from ..data.subset import Subset
from .dec import calibrate_dec
from .loop import Budget, Loop
from .prior import posteriors_of, train_prior
from .vae import negative_elbo, train_vae

__all__ = [
    "Budget",
    "Loop",
    "Subset",
    "calibrate_dec",
    "negative_elbo",
    "posteriors_of",
    "train_prior",
    "train_vae",
]
