"""All the scorers of one fitted VAE, sharing its weights."""

from torch import Tensor, nn

from ..models import LSTMPrior
from .avoid import AVOID
from .base import Scorer
from .dec import DEC, Complexity
from .elbo import ELBO
from .iwae import IWAE
from .joint import Joint, Normality
from .php import PHP

IWAE_SAMPLES = 16


class Suite:
    """`noise` is [1 + IWAE_SAMPLES, D]: the draw behind z, and then IWAE's."""

    def __init__(
        self,
        vae: nn.Module,
        prior: LSTMPrior,
        complexity: Complexity,
        normality: Normality,
        noise: Tensor,
    ) -> None:
        self.vae = vae
        self.prior, self.complexity, self.noise = prior, complexity, noise
        self.joint = Joint(vae, normality)
        self.scorers: dict[str, Scorer] = {
            "joint": self.joint,
            "avoid": AVOID(vae, prior, complexity, noise[0]),
            "php": PHP(vae, prior, noise[0]),
            "dec": DEC(vae, complexity, noise[0]),
            "elbo": ELBO(vae, noise[0]),
            "iwae": IWAE(vae, noise[1:]),
        }
        nn.ModuleDict(self.scorers).to(noise.device).eval().requires_grad_(False)
