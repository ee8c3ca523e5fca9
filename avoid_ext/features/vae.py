"""Features from one pass through the VAE, decoded at the posterior's mean."""

import torch
from torch import Tensor, nn

from ..models import encode, log_likelihood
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

    def forward(self, images: Tensor) -> Features:
        latent, _ = encode(self.vae, images)
        pixels = -log_likelihood(self.vae, latent, images, per_pixel=True)
        # One axis at a time, which is several times faster than pooling.
        rows = pixels.unfold(1, self.window, 1).mean(3).mT.contiguous()
        windows = rows.unfold(1, self.window, 1).mean(3).mT
        nll = torch.stack([windows.amax((1, 2)), pixels.mean((1, 2))], dim=1)
        return {"latent": latent, "nll": torch.asinh(nll / self.nll_scale), "nll_map": windows}
