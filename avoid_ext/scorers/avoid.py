"""AVOID, the paper's full score (Eq. 10)."""

from collections.abc import Callable

from torch import Tensor, nn

from ..models import LSTMPrior
from .php import PHP


class AVOID(PHP):
    """PHP + complexity, in nats."""

    def __init__(
        self,
        vae: nn.Module,
        prior: LSTMPrior,
        complexity: Callable[[Tensor], Tensor],
        noise: Tensor,
    ) -> None:
        super().__init__(vae, prior, noise)
        self.complexity = complexity

    def score(self, images: Tensor) -> Tensor:
        return super().score(images) + self.complexity(images)  # Eq. 10
