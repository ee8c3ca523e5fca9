"""What happens to whole batches, over many draws."""

import warnings
from copy import copy
from pathlib import Path

import numpy as np

from avoid_ext import Detector
from avoid_ext.calibration.conformal import Calibration
from avoid_ext.calibration.drift import DriftTest
from avoid_ext.calibration.thresholds import Rule, decide
from avoid_ext.data import read_training

from ..inspection import sets
from ..quality.runs import model_file, results
from ..results import markdown

DRAWS, FDR = 1000, 0.1
LEFT_OUT_IMAGES, LEFT_OUT_FITS, LEFT_OUT_DRAWS = 100, 3, 50


def _draw(scores: np.ndarray, count: int, batch: int, random) -> tuple[Calibration, np.ndarray]:
    chosen, fresh = np.split(random.permutation(scores)[: count + batch], [count])
    return Calibration({"joint": np.sort(chosen)}, count), fresh


def _shares(calibration: Calibration, normal: np.ndarray, outliers: np.ndarray) -> list[float]:
    """Of the flagged images that are normal, and of the outliers that are flagged."""
    with warnings.catch_warnings(action="ignore"):
        found = decide(calibration, "joint", np.concatenate([normal, outliers]), Rule(fdr=FDR))
    false, true = np.split(found.is_ood, [len(normal)])
    return [false.sum() / max(1, found.is_ood.sum()), true.mean()]


def fdr_table(data: Path, output: Path) -> str:
    run, random, trials = results("CIFAR-10", data, output, 0), np.random.default_rng(0), {}
    for count in (200, 2000):
        trials[f"CIFAR-10 with 10% of SVHN; {count:,} calibrate"] = [
            _shares(
                *_draw(run["normal"]["joint"], count, 450, random),
                random.choice(run["SVHN"]["joint"], 50, replace=False),
            )
            for _ in range(DRAWS)
        ]
    shares = trials[
        f"Inspection sets with 20% of defects; {LEFT_OUT_IMAGES} are left out in turn"
    ] = []
    for dataset in (sets.open_set(data, name) for name in sets.SETS):
        defects = [path for folder in dataset.defects for path in sets.files(folder)]
        for seed in range(LEFT_OUT_FITS):
            order = sets.shuffled(sets.files(dataset.train), seed)
            detector = sets.fit("No backbone", order[:LEFT_OUT_IMAGES])
            good, bad = map(detector.score_samples, (order[LEFT_OUT_IMAGES:][:60], defects[::2]))
            for _ in range(LEFT_OUT_DRAWS):
                batch = (random.choice(x, n, replace=False) for x, n in ((good, 24), (bad, 6)))
                shares.append(_shares(detector.calibration, *batch))
    rows = [
        [name, *(f"{x:.1f}" for x in 100 * np.mean(found, 0))] for name, found in trials.items()
    ]
    return markdown(f"fdr={FDR}", ["Batches", "Normal among the flagged", "Outliers caught"], rows)


def drift_table(data: Path, output: Path) -> str:
    random, rows = np.random.default_rng(0), []
    for name in ("CIFAR-10", "Fashion-MNIST"):
        run = results(name, data, output, 0)
        for count in (20, 200, 2000):
            alarms = []
            for _ in range(DRAWS):
                calibration, clean = _draw(run["normal"]["joint"], count, 1000, random)
                dirty = [
                    np.concatenate([clean[40:], random.choice(run[fault]["joint"], 40)])
                    for fault in ("constant", "noise")
                ]
                tests = [DriftTest(calibration, "joint") for _ in range(3)]
                for test, scores in zip(tests, [clean, *dirty], strict=True):
                    test.add(scores)
                alarms.append([test.result().drifted for test in tests])
            rows.append([name, f"{count:,}", *(f"{x:.1f}" for x in 100 * np.mean(alarms, 0))])
    header = ["Fit on", "Calibration images", "Clean", "4% blank", "4% noise"]
    return markdown("Batches of 1,000 that alarm", header, rows)


def calibration_table(data: Path, output: Path) -> str:
    detector = Detector.load(model_file("CIFAR-10", data, output, 0))
    normal, outliers = (
        read_training(data / x).pixels for x in ("cifar10-test.npz", "svhn-test.npz")
    )
    scores, rows = detector.score_samples(outliers), []
    for count in (0, 19, 99, 100, 1000):
        changed = copy(detector).calibrate(normal[:count]) if count else detector
        assert (changed.score_samples(outliers[:50]) == detector.score_samples(outliers[:50])).all()
        caught = decide(changed.calibration, "joint", scores, Rule(0.05)).is_ood.mean()
        rows.append([f"{count:,}", f"{100 * caught:.1f}"])
    return markdown("calibrate", ["More CIFAR-10 images", "SVHN caught"], rows)
