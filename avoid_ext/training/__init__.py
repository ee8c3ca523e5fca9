"""Fitting. `Detector.fit` runs all of it; the parts below also work on their own."""

from .dec import calibrate_dec
from .grouping import Groups
from .loop import Budget, Loop
from .prior import posteriors_of, train_prior
from .subset import Subset
from .vae import negative_elbo, train_vae

__all__ = [
    "Budget",
    "Groups",
    "Loop",
    "Subset",
    "calibrate_dec",
    "negative_elbo",
    "posteriors_of",
    "train_prior",
    "train_vae",
]
