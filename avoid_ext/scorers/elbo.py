"""The VAE's own score."""

from torch import Tensor, nn

from ..models import encode, log_likelihood, sample, standard_kl
from ..models.protocol import in_chunks
from .base import Scorer


class ELBO(Scorer):
    """log p(x | z) - KL(q(z | x) || N(0, I)), in nats.

    Args:
        vae: any module that follows `avoid_ext.models.protocol`, in eval mode.
        noise: [D], the one standard normal draw behind z. All images share it, so that a score
            depends on neither the run nor the batch.
    """

    noise: Tensor

    def __init__(self, vae: nn.Module, noise: Tensor) -> None:
        super().__init__()
        self.vae = vae
        self.register_buffer("noise", noise)

    def score(self, images: Tensor) -> Tensor:
        return in_chunks(self.vae, self._bound, images)

    def kl(self, z: Tensor, mean: Tensor, logvar: Tensor) -> Tensor:
        return standard_kl(mean, logvar)

    def _bound(self, images: Tensor) -> Tensor:
        mean, logvar = encode(self.vae, images)
        z = sample(mean, logvar, self.noise)
        return log_likelihood(self.vae, z, images) - self.kl(z, mean, logvar)
