"""DEC, the ELBO with a reward for being as complex as normal images are (Eq. 12 and 19-21)."""

from collections.abc import Callable
from dataclasses import dataclass

from torch import Tensor, nn

from .. import ops
from .elbo import ELBO


def tent(sizes: Tensor, usual: float) -> Tensor:
    """1 at the usual size, and 0 at nothing and at twice that."""
    return 1 - (sizes - usual).abs() / usual


@dataclass(frozen=True)
class Complexity:
    """weight * (1 - |n - n_id| / n_id), with n the smallest rank whose error is within `tolerance`.

    `avoid_ext.training.calibrate_dec` finds the tolerance (an RMS error in grey levels) and the
    weight (in nats) from training images.
    """

    n_id: int
    tolerance: float
    weight: float = 1.0

    def __call__(self, images: Tensor) -> Tensor:
        return self.weight * tent(ops.rank_search(images, self.tolerance).float(), self.n_id)


class DEC(ELBO):
    """ELBO + complexity, in nats."""

    def __init__(
        self, vae: nn.Module, complexity: Callable[[Tensor], Tensor], noise: Tensor
    ) -> None:
        super().__init__(vae, noise)
        self.complexity = complexity

    def score(self, images: Tensor) -> Tensor:
        return super().score(images) + self.complexity(images)
