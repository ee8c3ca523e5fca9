"""Small fitted functions that compare measurements with those of normal images.

Each is a few tensors, named by its annotations. `avoid_ext.training.estimators` fits them.
"""

from collections.abc import Mapping
from typing import Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from ...models.linear import linear


class Estimator(nn.Module):
    def __init__(self, **tensors: Tensor) -> None:
        super().__init__()
        for name in type(self).__annotations__:
            self.register_buffer(name, tensors[name].float().contiguous())


class Estimators(nn.Module):
    """Several of them, named by the annotations."""

    @classmethod
    def from_state_dict(cls, tensors: Mapping[str, Tensor]) -> Self:
        whole = cls()
        for part, kind in cls.__annotations__.items():
            own = {name: tensors[f"{part}.{name}"] for name in kind.__annotations__}
            whole.add_module(part, kind(**own))
        return whole


class Mixture(Estimator):
    """[B, F] -> [B], the negative log-density of a Gaussian mixture, less a constant."""

    means: Tensor  # [K, 1, F]
    whiteners: Tensor  # [K, F, F]
    log_heights: Tensor  # [K, 1]; zero for a lone Gaussian, which leaves half a squared distance

    def forward(self, features: Tensor) -> Tensor:
        whitened = torch.bmm(features - self.means, self.whiteners)
        terms = torch.add(self.log_heights, torch.linalg.vecdot(whitened, whitened), alpha=-0.5)
        return -(terms.logsumexp(0) if len(terms) > 1 else terms[0])


NEAREST = 5


class Neighbours(Estimator):
    """[B, F] -> [B], the log of the mean distance to the nearest normal images, by direction."""

    centre: Tensor  # [F]
    projection: Tensor  # [P, F]
    bank: Tensor  # [N, P], unit vectors

    def forward(self, features: Tensor) -> Tensor:
        directions = functional.normalize(linear(features - self.centre, self.projection))
        cosines = linear(directions, self.bank).topk(NEAREST).values
        squares = torch.rsub(cosines, 2.0001, alpha=2)  # the root is steep at zero
        return squares.sqrt().mean(1).log()


class Memory(Estimator):
    """[..., F] -> [...], the mean cosine distance to the nearest of some remembered features."""

    centre: Tensor  # [F]
    bank: Tensor  # [N, F], unit vectors

    def forward(self, features: Tensor, nearest: int) -> Tensor:
        directions = functional.normalize(features - self.centre, dim=-1).to(features.dtype)
        # The product subtracts the 1 before it rounds; bfloat16 is too coarse for a cosine near 1.
        less_one = directions.new_full([len(self.bank)], -1)
        gaps = linear(directions, self.bank.to(features.dtype), less_one)
        best = gaps.amax(-1, keepdim=True) if nearest == 1 else gaps.topk(nearest).values
        return -best.float().mean(-1)


class Blend(Estimator):
    """[B, M] -> [B], a weighted mean."""

    weights: Tensor  # [M]

    def forward(self, values: Tensor) -> Tensor:
        return (values * self.weights).sum(1)


FARTHEST = 3.0  # spreads; a linear fit says nothing about textures beyond those it has seen


class Expectation(Estimator):
    """Texture [B, F] -> [B, M], the measurements that a normal image of that texture would have.

    This is the paper's insight, that complexity confounds the likelihood, with the correction
    learned rather than set by hand.
    """

    centre: Tensor  # [F]
    spread: Tensor  # [F]
    weight: Tensor  # [M, F]
    bias: Tensor  # [M]

    def standardise(self, texture: Tensor) -> Tensor:
        return ((texture - self.centre) / self.spread).clamp(-FARTHEST, FARTHEST)

    def forward(self, texture: Tensor) -> Tensor:
        return functional.linear(self.standardise(texture), self.weight, self.bias)


LINEAR_SURPRISE = 30.0


class Surprise(Estimator):
    """[B, M] -> [B, M], -log of the share of normal images with a larger value, in nats.

    Linear between the normal values' quantiles and beyond the last, so that far outliers stay
    ordered; then logarithmic, so that their rounding errors stay small.
    """

    starts: Tensor  # [S, 1, M], of each linear stretch
    ends: Tensor  # [S, 1, M]; the last stretch has none
    slopes: Tensor  # [S, 1, M]

    def forward(self, values: Tensor) -> Tensor:
        total = ((values.clamp(self.starts, self.ends) - self.starts) * self.slopes).sum(0)
        return LINEAR_SURPRISE * torch.asinh(total / LINEAR_SURPRISE)


class CostMap(Estimator):
    """[B, H, W] -> the same, in spreads above the usual cost at each place."""

    usual: Tensor  # [H, W]
    spread: Tensor  # []

    def forward(self, costs: Tensor) -> Tensor:
        return (costs - self.usual) / self.spread
