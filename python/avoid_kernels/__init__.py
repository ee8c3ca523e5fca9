"""The native kernels of avoid_ext as torch ops, and their implementations in `reference`."""

from . import library, reference, twins
from .image_statistics import image_statistics, statistics_sizes
from .lstm_prior_kl import lstm_prior_kl
from .mixture_log_prob import mixture_log_prob
from .singular_values import rank_search, singular_values

__all__ = [
    "image_statistics",
    "library",
    "lstm_prior_kl",
    "mixture_log_prob",
    "rank_search",
    "reference",
    "singular_values",
    "statistics_sizes",
    "twins",
]
