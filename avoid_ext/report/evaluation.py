"""The results of `evaluate`: every method on every set of outliers."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from itertools import product
from typing import Any, Self

from ..conformal import Scores
from ..data import Batch
from ..detector import Detector
from ..metrics import POSITIVE_CLASS, Metrics, measure
from ..progress import progress_bar

NORMAL = ""  # the key of the normal images, which no file can be named


@dataclass(frozen=True)
class Row:
    """`flagged` is the share of the outliers flagged at alpha, in percent."""

    ood: str
    method: str
    metrics: Metrics
    flagged: float


@dataclass(frozen=True)
class Evaluation:
    """`sets` and `scores` are keyed by a set's name, and `scores` then by method."""

    detector: Detector
    sets: dict[str, Batch]
    scores: dict[str, dict[str, Scores]]
    thresholds: dict[str, float]
    alpha: float

    @classmethod
    def run(
        cls,
        detector: Detector,
        normal: Batch,
        outliers: dict[str, Batch],
        methods: Sequence[str],
        alpha: float,
    ) -> Self:
        thresholds = {method: detector.calibration.threshold(method, alpha) for method in methods}
        sets = {NORMAL: normal, **outliers}
        scores: dict[str, dict[str, Scores]] = {name: {} for name in sets}
        with progress_bar() as bar:
            for name, method in bar.track(list(product(sets, thresholds)), description="Scoring"):
                scores[name][method] = detector.score_samples(sets[name].pixels, method)
        return cls(detector, sets, scores, thresholds, alpha)

    @property
    def outliers(self) -> list[str]:
        return [name for name in self.sets if name != NORMAL]

    def flagged(self, name: str, method: str) -> float:
        return 100 * float((self.scores[name][method] < self.thresholds[method]).mean())

    def rows(self) -> list[Row]:
        return [
            Row(
                name,
                method,
                measure(self.scores[NORMAL][method], self.scores[name][method]),
                self.flagged(name, method),
            )
            for name, method in product(self.outliers, self.thresholds)
        ]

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
        cells = []
        for row in self.rows():
            shares = [*asdict(row.metrics).values(), row.flagged, self.flagged(NORMAL, row.method)]
            cells.append([row.ood, row.method, *(f"{share:.1f}" for share in shares)])
        return header, cells

    def caption(self) -> str:
        return (
            f"In percent, against {len(self.sets[NORMAL].pixels):,} normal images. "
            f"The positive class is {POSITIVE_CLASS}: FPR80 is the share of normal images flagged "
            f"when 80% of outliers are. The last two columns are at alpha={self.alpha:g}."
        )

    def record(self) -> dict[str, Any]:
        rows = self.rows()
        return {
            "results": [
                {"ood": row.ood, "method": row.method, **asdict(row.metrics)} for row in rows
            ],
            "alpha": self.alpha,
            "positive_class": POSITIVE_CLASS,
            "flagged": {
                method: {
                    "id": self.flagged(NORMAL, method),
                    "ood": {name: self.flagged(name, method) for name in self.outliers},
                }
                for method in self.thresholds
            },
            "preprocessing": asdict(self.detector.preprocessing),
            "summary": asdict(self.detector.summary),
        }
