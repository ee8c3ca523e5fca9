"""The native kernels of avoid_ext as torch ops, and their implementations in `reference`."""

from . import library, reference, twins
from .dispatch import has_cpu_kernel, has_kernel, references_only
from .image_statistics import image_statistics, statistics_sizes
from .linear import linear
from .lstm_prior_kl import lstm_prior_kl, lstm_prior_loss
from .mixture_log_prob import mixture_log_prob
from .nearest_rows import nearest_rows
from .row_program import RowProgram
from .singular_values import rank_search, singular_values
from .tracing import trace
from .transformer import (
    Quantised,
    attention,
    has_int8_products,
    int8_linear,
    int8_linear_gelu,
    quantise,
)
from .vae_layers import decoder_log_prob, decoder_loss, encoder_features
from .window_means import window_means

__all__ = [
    "Quantised",
    "RowProgram",
    "attention",
    "decoder_log_prob",
    "decoder_loss",
    "encoder_features",
    "has_cpu_kernel",
    "has_int8_products",
    "has_kernel",
    "image_statistics",
    "int8_linear",
    "int8_linear_gelu",
    "library",
    "linear",
    "lstm_prior_kl",
    "lstm_prior_loss",
    "mixture_log_prob",
    "nearest_rows",
    "quantise",
    "rank_search",
    "reference",
    "references_only",
    "singular_values",
    "statistics_sizes",
    "trace",
    "twins",
    "window_means",
]
