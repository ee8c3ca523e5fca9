"""The results of `evaluate`: every method on every set of outliers."""

import statistics
from collections.abc import Sequence
from dataclasses import asdict, astuple, dataclass, fields
from itertools import product
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from ..calibration.conformal import Scores
from ..data import Batch
from ..detection.detections import Detections
from ..detector import Detector
from ..runtime.progress import progress_bar
from .metrics import POSITIVE_CLASS, Metrics, mean_and_deviation, measure

NORMAL = ""  # the key of the normal images, which no file can be named
METRICS = [field.name for field in fields(Metrics)]


@dataclass(frozen=True)
class Evaluation:
    """`sets` and `found` are keyed by a set's name, and `found` then by method.

    `repeats` holds the alpha and the `figures` of the same fit with each further seed. The alphas
    differ only where each is the smallest that its seed's calibration set allows.
    """

    detector: Detector
    sets: dict[str, Batch]
    found: dict[str, dict[str, Detections]]
    alpha: float
    repeats: tuple[tuple[float, NDArray[np.float64]], ...] = ()

    @classmethod
    def run(
        cls,
        detector: Detector,
        normal: Batch,
        outliers: dict[str, Batch],
        methods: Sequence[str],
        alpha: float,
        *,
        explain: bool,
    ) -> Self:
        """With `explain`, the first method's results hold the evidence and maps."""
        sets = {NORMAL: normal, **outliers}
        found: dict[str, dict[str, Detections]] = {name: {} for name in sets}
        with progress_bar() as bar:
            for name, method in bar.track(list(product(sets, methods)), description="Scoring"):
                shown = explain and method == methods[0]
                found[name][method] = detector.detect(sets[name], alpha, method, explain=shown)
        return cls(detector, sets, found, alpha)

    @property
    def methods(self) -> list[str]:
        return list(self.found[NORMAL])

    @property
    def has_paper_scores(self) -> bool:
        return len(self.detector.fitted_methods) > 1

    def scores(self, name: str, method: str) -> Scores:
        return self.found[name][method].scores

    @property
    def outliers(self) -> list[str]:
        return [name for name in self.sets if name != NORMAL]

    def flagged(self, name: str, method: str) -> float:
        return 100 * float(self.found[name][method].is_ood.mean())

    @property
    def rows(self) -> list[tuple[str, str]]:
        return list(product(self.outliers, self.methods))

    def figures(self) -> NDArray[np.float64]:
        """[rows, 6] in percent: the metrics, and the outliers and the normal images flagged."""
        return np.array(
            [
                [
                    *astuple(measure(self.scores(NORMAL, method), self.scores(name, method))),
                    self.flagged(name, method),
                    self.flagged(NORMAL, method),
                ]
                for name, method in self.rows
            ]
        )

    def by_seed(self) -> NDArray[np.float64]:
        """[rows, 6, seeds]"""
        return np.stack([self.figures(), *(figures for _, figures in self.repeats)], axis=2)

    @property
    def alphas(self) -> list[float]:
        return [self.alpha, *(alpha for alpha, _ in self.repeats)]

    def table(self) -> tuple[list[str], list[list[str]]]:
        """The header and the cells, for the terminal and the page."""
        header = [
            "Outliers",
            "Method",
            "AUROC",
            "AUPRC",
            "FPR80",
            "FPR95",
            "Flagged",
            "Normal flagged",
        ]
        rows = zip(self.rows, self.by_seed(), strict=True)
        return header, [[*row, *map(mean_and_deviation, figures)] for row, figures in rows]

    def caption(self) -> str:
        seeds = len(self.alphas)
        alpha = " to ".join(f"{end:g}" for end in sorted({min(self.alphas), max(self.alphas)}))
        spread = f" Each is the mean ± the standard deviation over {seeds} seeds."
        return (
            f"In percent, against {len(self.sets[NORMAL].pixels):,} normal images. "
            f"The positive class is {POSITIVE_CLASS}: FPR80 is the share of normal images flagged "
            f"when 80% of outliers are. The last two columns are at alpha={alpha}."
            + (spread if self.repeats else "")
        )

    def record(self) -> dict[str, Any]:
        results: list[dict[str, Any]] = []
        flagged: dict[str, dict[str, Any]] = {method: {"ood": {}} for method in self.methods}
        for (name, method), figures in zip(self.rows, self.by_seed(), strict=True):
            *means, outliers, normal = figures.mean(1).tolist()
            results.append(
                {"ood": name, "method": method, **dict(zip(METRICS, means, strict=True))}
            )
            flagged[method]["ood"][name], flagged[method]["id"] = outliers, normal
            if self.repeats:
                for key, values in [("std", figures.std(1, ddof=1)), ("by_seed", figures)]:
                    results[-1][key] = dict(zip(METRICS, values.tolist(), strict=False))
        return {
            "results": results,
            "seeds": len(self.alphas),
            "alpha": statistics.mean(self.alphas),
            "positive_class": POSITIVE_CLASS,
            "flagged": flagged,
            "preprocessing": asdict(self.detector.preprocessing),
            "summary": asdict(self.detector.summary),
        }
