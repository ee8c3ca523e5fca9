"""Takes out of a measurement what the image's texture explains."""

from typing import Self

import torch
from torch import Tensor
from torch.nn import functional

from ...models.component import Component
from .scaling import standardise

FARTHEST = 3.0  # standard deviations; a linear fit says nothing about textures beyond those seen


class RidgeRegression(Component, type_name="ridge_regression"):
    """Texture [B, F] and values [B, M] -> the values less those of a normal image of that texture.

    This is the paper's insight, that complexity confounds the likelihood, with the correction
    learned rather than set by hand. The texture is first clamped to the range of normal ones.
    """

    lowest: Tensor  # [F]
    highest: Tensor  # [F]
    weight: Tensor  # [M, F]
    bias: Tensor  # [M]

    @classmethod
    def fit(cls, texture: Tensor, values: Tensor) -> tuple[Self, Tensor]:
        """Also returns the residual that each image would have if it were left out."""
        from sklearn.linear_model import RidgeCV
        from threadpoolctl import threadpool_limits

        centre, scale, standard = standardise(texture)
        penalty = max(10.0, 0.01 * len(texture))
        # With a named scoring, the results that it keeps are the leave-one-out predictions.
        ridge = RidgeCV([penalty], scoring="neg_mean_squared_error", store_cv_results=True)
        with threadpool_limits(1):  # as for torch, in runtime/threads.py
            ridge.fit(standard.clamp(-FARTHEST, FARTHEST).numpy(), values.double().numpy())
        weight = torch.tensor(ridge.coef_).view(values.shape[1], -1)
        fitted = cls.on_z_scores(centre, scale, FARTHEST, weight, torch.tensor(ridge.intercept_))
        return fitted, (values - torch.tensor(ridge.cv_results_).view_as(values)).float()

    @classmethod
    def on_z_scores(
        cls, centre: Tensor, scale: Tensor, farthest: float, weight: Tensor, bias: Tensor
    ) -> Self:
        """Folds the standardisation into the weights."""
        weight = (weight.double() / scale).float()
        return cls(
            lowest=centre - farthest * scale,
            highest=centre + farthest * scale,
            weight=weight,
            bias=bias - weight.double() @ centre.double(),
        )

    def forward(self, texture: Tensor, values: Tensor) -> Tensor:
        clamped = texture.clamp(self.lowest, self.highest)
        return values - functional.linear(clamped, self.weight, self.bias)
