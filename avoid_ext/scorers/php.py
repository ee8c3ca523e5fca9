"""PHP, the ELBO under a post-hoc prior (Eq. 11)."""

from torch import Tensor, nn

from ..models import LSTMPrior
from .elbo import ELBO


class PHP(ELBO):
    """log p(x | z) - KL(q(z | x) || prior), in nats. `vae` and `noise` are as for `ELBO`."""

    def __init__(self, vae: nn.Module, prior: LSTMPrior, noise: Tensor) -> None:
        super().__init__(vae, noise)
        self.prior = prior

    def kl(self, z: Tensor, mean: Tensor, logvar: Tensor) -> Tensor:
        return self.prior.kl(z, mean, logvar)
