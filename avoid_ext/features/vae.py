"""Features from one pass through the VAE, decoded at the posterior's mean."""

import math

import torch
from torch import Tensor, nn

from avoid_kernels import window_means

from ..models.protocol import chunk_length_for, encode_mean, is_fused, log_likelihood
from .base import Extractor, Features


class VAEFeatures(Extractor, type_name="vae_features"):
    """NLL is the negative log-likelihood of a pixel, in nats.

    - latent [B, D]: the posterior's mean.
    - nll_map [B, H - window + 1, W - window + 1]: the mean NLL in each window.
    - nll [B, 2]: asinh(NLL / nll_scale) in the worst window, and in the whole image. That is like
      a logarithm, but a density's NLL may be zero or less.
    """

    provides = ("latent", "nll", "nll_map")
    private = ("latent",)
    vae: nn.Module
    window: int = 5
    nll_scale: float = 0.02

    @property
    def is_reentrant(self) -> bool:
        return is_fused(self.vae)

    def chunk_length(self, images: Tensor) -> int:
        return chunk_length_for(self.vae, images, math.prod(self.size or images.shape[2:]))

    def forward(self, images: Tensor) -> Features:
        vae = self.vae
        latent = encode_mean(vae, images)
        pixels = -log_likelihood(vae, latent, images, per_pixel=True)
        windows, nll = window_means(pixels, self.window)
        return {"latent": latent, "nll": torch.asinh(nll / self.nll_scale), "nll_map": windows}
