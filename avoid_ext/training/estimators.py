"""Fits the parts of `joint`. Inputs are [N, F] on the CPU, and the work is done in float64.

Every fit must survive features that never vary, fewer images than features, and a few outliers.
"""

import warnings

import torch
from torch import Tensor
from torch.nn import functional

from ..scorers.joint.estimators import FARTHEST, CostMap, Expectation, Mixture, Neighbours, Surprise

SMALLEST_SPREAD = 0.01  # most features are logarithms, so this is a change of 1%
RIDGE = 1e-3  # added to the variances of standardised features
TRIMMED = 0.03  # three times the share of outliers that a training set may hold
TRIMMING_ROUNDS = 4
MOST_COMPONENTS = 8
IMAGES_PER_FEATURE = 8  # for each component
BANK_IMAGES = 4096
BANK_FEATURES = 128  # more detect no better, and scoring one image mostly reads the banks
# The last stretch sets the slope of the tail. It stops short of the top few percent, which may be
# outliers among the training images.
QUANTILES = (0.0, 0.25, 0.5, 0.7, 0.95)


def fit_gaussian(features: Tensor, ridge: float = RIDGE) -> Mixture:
    """One Gaussian, on all but the farthest images."""
    centre, spread, standard = _standardise(features)
    mean, whitener, _ = _trimmed_gaussian(standard, ridge)
    return _mixture(centre, spread, mean[None], whitener[None], torch.zeros(1))


def fit_mixture(features: Tensor, seed: int) -> Mixture:
    """As many components as the images support.

    A mixture would give a cluster of outliers a component of its own, and one Gaussian cannot, so
    one Gaussian decides which images the mixture sees.
    """
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.mixture import GaussianMixture

    components = min(MOST_COMPONENTS, len(features) // (IMAGES_PER_FEATURE * features.shape[1]))
    if components < 2:
        return fit_gaussian(features)
    centre, spread, standard = _standardise(features)
    kept = standard[_trimmed_gaussian(standard, RIDGE)[2]]
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        fitted = GaussianMixture(components, tol=1e-2, reg_covar=RIDGE, random_state=seed)
        fitted.fit(kept.numpy())
    whiteners = torch.from_numpy(fitted.precisions_cholesky_)
    log_heights = torch.from_numpy(fitted.weights_).log() + whiteners.slogdet().logabsdet
    return _mixture(centre, spread, torch.from_numpy(fitted.means_), whiteners, log_heights)


def fit_neighbours(features: Tensor) -> Neighbours:
    """Half-whitens: the main directions should count for more, but not drown the rest."""
    members = features[:BANK_IMAGES].double()
    centre = members.mean(0)
    variances, axes = torch.linalg.eigh(_covariance(members))
    scales = (variances + 0.01 * variances.mean() + 1e-12) ** -0.25
    projection = (axes * scales)[:, -BANK_FEATURES:]
    bank = functional.normalize((members - centre) @ projection)
    return Neighbours(centre=centre, projection=projection.T, bank=bank)


def fit_expectation(texture: Tensor, measurements: Tensor) -> tuple[Expectation, Tensor]:
    """A ridge regression, and the residual that each image would have if it were left out."""
    centre, spread, standard = _standardise(texture)
    design = functional.pad(standard.clamp(-FARTHEST, FARTHEST), (0, 1), value=1.0)
    penalty = torch.full_like(design[0], max(10.0, 0.01 * len(design)))
    penalty[-1] = 0
    solver = torch.linalg.solve(design.T @ design + penalty.diag(), design.T)
    weight = solver @ measurements.double()
    leverage = (design * solver.T).sum(1, keepdim=True)
    residuals = (measurements - design @ weight) / (1 - leverage)
    fitted = Expectation(centre=centre, spread=spread, weight=weight[:-1].T, bias=weight[-1])
    return fitted, residuals.float()


def fit_surprise(values: Tensor, floor: float | Tensor = SMALLEST_SPREAD) -> Surprise:
    shares = torch.tensor(QUANTILES, dtype=torch.float64)
    knots = values.double().quantile(shares, dim=0, keepdim=True)
    gaps = knots.diff(dim=0).maximum(torch.as_tensor(floor))
    starts = torch.cat([knots[:1], gaps[:-1]]).cumsum(0)
    ends = torch.cat([starts[1:], torch.full_like(starts[:1], torch.inf)])
    rises = -(1 - shares).log().diff()
    return Surprise(starts=starts, ends=ends, slopes=rises[:, None, None] / gaps)


def fit_cost_map(costs: Tensor, floor: float = SMALLEST_SPREAD) -> CostMap:
    """From [N, H, W]."""
    usual = costs.median(0).values
    spread = (costs - usual).square().mean((1, 2)).median().sqrt()
    return CostMap(usual=usual, spread=spread.clamp(min=floor))


def _standardise(features: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The median, a spread that outliers do not move, and the features in those terms."""
    levels = torch.tensor([0.16, 0.5, 0.84], dtype=torch.float64)
    low, centre, high = features.double().quantile(levels, dim=0)
    spread = ((high - low) / 2).clamp(min=SMALLEST_SPREAD)
    return centre, spread, (features - centre) / spread


def _covariance(features: Tensor) -> Tensor:
    centred = features - features.mean(0)
    return centred.T @ centred / (len(features) - 1)


def _trimmed_gaussian(features: Tensor, ridge: float) -> tuple[Tensor, Tensor, Tensor]:
    """The mean, the whitening matrix, and which images are kept."""
    count, size = features.shape
    shrinkage = ridge + 0.05 * size / count
    kept = torch.ones(count, dtype=torch.bool)
    for _ in range(TRIMMING_ROUNDS):
        mean = features[kept].mean(0)
        variances, axes = torch.linalg.eigh(_covariance(features[kept]))
        whitener = axes * (variances + shrinkage * variances.mean().clamp(min=1)).rsqrt()
        distances = ((features - mean) @ whitener).square().sum(1)
        kept = distances <= distances.quantile(1 - TRIMMED)
    return mean, whitener, kept


def _mixture(
    centre: Tensor, spread: Tensor, means: Tensor, whiteners: Tensor, log_heights: Tensor
) -> Mixture:
    """Folds the standardisation into the components."""
    return Mixture(
        means=(centre + means * spread)[:, None],
        whiteners=whiteners / spread[:, None],
        log_heights=log_heights[:, None],
    )
