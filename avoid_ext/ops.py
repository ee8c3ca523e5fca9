"""The native ops. Each runs on the CPU and on CUDA, and traces under `torch.compile`."""

from avoid_kernels import (
    image_statistics,
    lstm_prior_kl,
    mixture_log_prob,
    rank_search,
    singular_values,
)

__all__ = [
    "image_statistics",
    "lstm_prior_kl",
    "mixture_log_prob",
    "rank_search",
    "singular_values",
]
