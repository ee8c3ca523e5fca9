"""The share of new normal images that are flagged, beside what the theory says it should be."""

from pathlib import Path

import numpy as np

from avoid_ext import Detector
from avoid_ext.calibration.conformal import Calibration
from avoid_ext.data import read_training

from ..results import Results, cached, markdown
from .experiments import CIFAR
from .runs import METHODS

ALPHA = 0.05
SMALL_SET, SMALL_FITS, FRESH_IMAGES = 200, 40, 500
RESPLITS = 2000


def small_fits(data: Path) -> np.ndarray:
    """[fits, 1 + methods]: the expected and the found rates of whole fits to disjoint images."""
    train, test = (read_training(data / name).pixels for name in CIFAR)
    rates = []
    for seed in range(SMALL_FITS):
        detector = Detector(seed=seed).fit(train[seed * SMALL_SET :][:SMALL_SET], epochs=3)
        fresh = np.random.default_rng(seed).permutation(test)[:FRESH_IMAGES]
        found = [detector.is_ood(fresh, ALPHA, method).mean() for method in METHODS]
        rates.append([detector.calibration.false_alarm_rate(ALPHA), *found])
    return np.array(rates)


def resplits(results: Results, count: int) -> np.ndarray:
    """The same, for one model's test scores divided at random into `count` and the rest."""
    random, rates = np.random.default_rng(0), []
    for _ in range(RESPLITS):
        chosen, fresh = np.split(random.permutation(len(results["normal"]["joint"])), [count])
        scores = {method: results["normal"][method] for method in METHODS}
        calibration = Calibration({key: np.sort(scores[key][chosen]) for key in scores}, count)
        found = [(calibration.p_values(key, scores[key][fresh]) <= ALPHA).mean() for key in scores]
        rates.append([calibration.false_alarm_rate(ALPHA), *found])
    return np.array(rates)


def table(data: Path, output: Path, cifar: Results) -> str:
    whole = cached(output / "small-fits.npz", lambda: {"normal": {"rates": small_fits(data)}})
    trials = {
        f"{SMALL_SET} images, {SMALL_FITS} whole fits": whole["normal"]["rates"],
        f"20,000 images, {RESPLITS:,} splits with n = 2,000": resplits(cifar, 2000),
        f"20,000 images, {RESPLITS:,} splits with n = 40": resplits(cifar, 40),
    }
    rows = []
    for name, rates in trials.items():
        means, errors = 100 * rates.mean(0), 100 * rates.std(0, ddof=1) / len(rates) ** 0.5
        found = [f"{mean:.2f} ±{error:.2f}" for mean, error in zip(means, errors, strict=True)]
        rows.append([name, f"{means[0]:.2f}", *found[1:]])
    return markdown("False alarms", ["Fit", "Theory", *(f"`{name}`" for name in METHODS)], rows)
