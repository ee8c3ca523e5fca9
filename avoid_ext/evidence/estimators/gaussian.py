"""Gaussian density models that a few outliers among the training images do not distort."""

import warnings
from typing import Self

import torch
from torch import Tensor

from ...models.component import Component
from .scaling import standardise

RIDGE = 1e-3  # added to the variances of standardised features
TRIMMED = 0.03  # three times the share of outliers that a training set may hold
TRIMMING_ROUNDS = 4
MOST_COMPONENTS = 8
IMAGES_PER_FEATURE = 8  # for each component


class GaussianMixture(Component, type_name="gaussian_mixture"):
    """[B, F] -> [B], the negative log-density, less a constant."""

    means: Tensor  # [K, 1, F]
    whiteners: Tensor  # [K, F, F]
    log_heights: Tensor  # [K, 1]; zero for a lone Gaussian, which leaves half a squared distance

    @classmethod
    def fit_one(cls, features: Tensor, ridge: float = RIDGE) -> Self:
        """One Gaussian, on all but the farthest images."""
        centre, scale, standard = standardise(features)
        mean, whitener, _ = trimmed_gaussian(standard, ridge)
        return cls._unscaled(centre, scale, mean[None], whitener[None], torch.zeros(1))

    @classmethod
    def fit(cls, features: Tensor, seed: int) -> Self:
        """As many components as the images support.

        A mixture would give a cluster of outliers a component of its own, and one Gaussian cannot,
        so one Gaussian decides which images the mixture sees.
        """
        from sklearn import exceptions, mixture
        from threadpoolctl import threadpool_limits

        count = min(MOST_COMPONENTS, len(features) // (IMAGES_PER_FEATURE * features.shape[1]))
        if count < 2:
            return cls.fit_one(features)
        centre, scale, standard = standardise(features)
        kept = standard[trimmed_gaussian(standard, RIDGE)[2]]
        with warnings.catch_warnings(action="ignore", category=exceptions.ConvergenceWarning):
            fitted = mixture.GaussianMixture(count, tol=1e-2, reg_covar=RIDGE, random_state=seed)
            with threadpool_limits(1):  # as for torch, in runtime/threads.py
                fitted.fit(kept.numpy())
        whiteners = torch.from_numpy(fitted.precisions_cholesky_)
        log_heights = torch.from_numpy(fitted.weights_).log() + whiteners.slogdet().logabsdet
        return cls._unscaled(centre, scale, torch.from_numpy(fitted.means_), whiteners, log_heights)

    @classmethod
    def _unscaled(
        cls, centre: Tensor, scale: Tensor, means: Tensor, whiteners: Tensor, log_heights: Tensor
    ) -> Self:
        """Folds the standardisation into the components."""
        return cls(
            means=(centre + means * scale)[:, None],
            whiteners=whiteners / scale[:, None],
            log_heights=log_heights[:, None],
        )

    def forward(self, features: Tensor) -> Tensor:
        whitened = torch.bmm(features - self.means, self.whiteners)
        terms = torch.add(self.log_heights, torch.linalg.vecdot(whitened, whitened), alpha=-0.5)
        return -(terms.logsumexp(0) if terms.shape[0] > 1 else terms[0])


class RareKinds(Component, type_name="rare_kinds"):
    """[B, F] -> [B], the negative log-density under `common`, lowered for rare normal images.

    `common` has not seen the farthest training images, in case they are outliers. If they are a
    rare kind of normal image, such as grey photographs, they would fill the tail and hide real
    outliers at a small alpha. So an image that resembles them keeps only a share of its excess
    over `start`. It still ranks above the common images, which is right if they were outliers.
    """

    common: GaussianMixture
    rare: GaussianMixture
    start: Tensor  # [], where the farthest images begin under `common`
    usual: Tensor  # [], their median under `rare`
    kept_share: float = 0.2
    rare_weight: float = 0.8

    @classmethod
    def fit(cls, common: GaussianMixture, features: Tensor) -> "Self | GaussianMixture":
        """`common` itself, if there are too few of the farthest images to describe them."""
        farthest = features[~trimmed_gaussian(standardise(features)[2], RIDGE)[2]]
        if len(farthest) < 3 * features.shape[1]:
            return common
        rare = GaussianMixture.fit_one(farthest, ridge=1e-2)
        start = common(features).quantile(1 - TRIMMED)
        return cls(common=common, rare=rare, start=start, usual=rare(farthest).median())

    def forward(self, features: Tensor) -> Tensor:
        common: Tensor = self.common(features)
        unlike_rare = (self.rare(features) - self.usual).relu_()
        lowered = torch.lerp(self.start, common, self.kept_share)
        return common.minimum(lowered.add_(unlike_rare, alpha=self.rare_weight))


def trimmed_gaussian(
    features: Tensor, ridge: float, trimmed: float = TRIMMED
) -> tuple[Tensor, Tensor, Tensor]:
    """The mean, the whitening matrix, and which images are kept."""
    count, size = features.shape
    shrinkage = ridge + 0.05 * size / count
    kept = torch.ones(count, dtype=torch.bool)
    for _ in range(TRIMMING_ROUNDS):
        mean = features[kept].mean(0)
        variances, axes = torch.linalg.eigh(features[kept].T.cov().view(size, size))
        whitener = axes * (variances + shrinkage * variances.mean().clamp(min=1)).rsqrt()
        distances = ((features - mean) @ whitener).square().sum(1)
        kept = distances <= distances.quantile(1 - trimmed)
    return mean, whitener, kept
