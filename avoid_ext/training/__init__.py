"""Fitting. `Detector.fit` runs all of it; the parts below also work on their own."""

from .dec import calibrate_dec
from .grouping import Groups
from .loop import Budget
from .prior import train_prior
from .subset import Subset
from .vae import train_vae

__all__ = ["Budget", "Groups", "Subset", "calibrate_dec", "train_prior", "train_vae"]
