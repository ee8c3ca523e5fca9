"""The paper's scorers for one fitted VAE, sharing its weights."""

from dataclasses import dataclass

from torch import Tensor, nn

from ..data.views import Size
from ..models import LSTMPrior
from .avoid import AVOID
from .base import Scorer
from .compression import FileComplexity
from .dec import DEC, Complexity
from .elbo import ELBO
from .iwae import IWAE
from .php import PHP

IWAE_SAMPLES = 16
NEED_PRIOR = {"avoid", "php", "dec"}  # DEC's weight comes from the mean of PHP
NEED_COMPLEXITY = {"avoid", "dec"}


@dataclass(frozen=True)
class PaperScores:
    """What the chosen `methods` need beside the VAE.

    Attributes:
        noise: [1 + IWAE_SAMPLES, D], the draw behind z and then IWAE's.
    """

    methods: tuple[str, ...]
    noise: Tensor
    prior: LSTMPrior | None
    complexity: Complexity | FileComplexity | None

    def scorers(self, vae: nn.Module, size: Size) -> dict[str, Scorer]:
        """Each resizes its images to the VAE's `size`."""
        prior, complexity, noise = self.prior, self.complexity, self.noise[0]
        possible: dict[str, Scorer] = {"elbo": ELBO(vae, noise), "iwae": IWAE(vae, self.noise[1:])}
        if prior is not None:
            possible["php"] = PHP(vae, prior, noise)
        if complexity is not None:
            possible["dec"] = DEC(vae, complexity, noise)
        if prior is not None and complexity is not None:
            possible["avoid"] = AVOID(vae, prior, complexity, noise)
        for scorer in possible.values():
            scorer.thumbnail = size
        return {method: possible[method] for method in self.methods}
