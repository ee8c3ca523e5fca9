"""The networks: the VAE, what any VAE must offer, and the post-hoc prior."""

from .precision import for_scoring, for_training
from .prior import LSTMPrior
from .protocol import check_vae, encode, log_likelihood, private_copy, sample, standard_kl
from .vae import REFERENCE, VAE, Architecture

__all__ = [
    "REFERENCE",
    "VAE",
    "Architecture",
    "LSTMPrior",
    "check_vae",
    "encode",
    "for_scoring",
    "for_training",
    "log_likelihood",
    "private_copy",
    "sample",
    "standard_kl",
]
