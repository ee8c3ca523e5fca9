"""Whether a VAE has been trained, and so may have seen the images that it is about to be given."""

import torch
from torch import Tensor, nn

from ..runtime.seeds import seeded
from .protocol import encode, log_likelihood
from .vae import VAE

LEARNED = 0.03  # of the log-likelihood; chance gives about a tenth of this


@torch.no_grad()
def is_trained(vae: nn.Module, images: Tensor) -> bool:
    """Our own class is compared with the weights of its seed. Any other is trained if it finds
    the uint8 `images` clearly likelier than the same with their pixels shuffled."""
    if type(vae) is VAE:
        if (seed := getattr(vae, "seed", None)) is None:
            return True
        new = VAE(*vae.shape, vae.architecture, seed=seed)
        pairs = zip(vae.parameters(), new.parameters(), strict=True)
        return not all(torch.equal(own.cpu(), initial) for own, initial in pairs)
    order = torch.randperm(images.shape[2:].numel(), generator=seeded(0)).to(images.device)
    real, shuffled = (
        log_likelihood(vae, encode(vae, batch)[0], batch).mean()
        for batch in (images, images.flatten(2)[..., order].view_as(images))
    )
    return not bool(real - shuffled <= LEARNED * real.abs())
