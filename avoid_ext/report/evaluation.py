"""The results of `evaluate`: every method on every set of outliers."""

import math
import statistics
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from functools import reduce
from itertools import product
from operator import add
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from ..calibration.conformal import Scores
from ..calibration.thresholds import Rule, decide
from ..data import Batch
from ..data.inspection import InspectionSet
from ..detection.detections import Detections
from ..detector import Detector
from ..runtime.progress import progress_bar
from .localisation import PRO_LIMIT, PixelCounts, PixelMetrics
from .metrics import POSITIVE_CLASS, mean_and_deviation, measure

NORMAL = ""  # the key of the normal images, which no file can be named
ALL = "all defects"
IMAGE_METRICS = {"auroc": "AUROC", "auprc": "AUPRC", "fpr80": "FPR80", "fpr95": "FPR95"}
PIXEL_METRICS = {"pixel_auroc": "Pixel AUROC", "aupro": "AUPRO"}
RARE_ALPHAS = (0.01, 0.001)
FLAGGED = {"flagged": "Flagged", "normal_flagged": "Normal flagged"}


@dataclass(frozen=True)
class Evaluation:
    """Each dict is keyed by a set's name, and `found` then by method.

    Attributes:
        pooled: whether the outliers are also judged all together, as ALL.
        pixels: of `joint`'s maps, where there are ground-truth masks.
        tuned: whether `joint` flags by the model's tuned threshold, and not at `alpha`.
        repeats: the alpha and the `figures` of the same fit with each further seed. The alphas
            differ only where each is the smallest that its seed's calibration set allows.
    """

    detector: Detector
    sets: dict[str, Batch]
    found: dict[str, dict[str, Detections]]
    alpha: float
    pooled: bool
    pixels: dict[str, PixelMetrics | None]
    tuned: bool
    repeats: tuple[tuple[float, NDArray[np.float64]], ...] = ()

    @classmethod
    def run(
        cls,
        detector: Detector,
        sets: dict[str, Batch],
        methods: Sequence[str],
        alpha: float,
        dataset: InspectionSet | None,
        *,
        explain: bool,
        tuned: bool = False,
    ) -> Self:
        """With `explain`, the first method's results hold the evidence and maps."""
        locates = dataset is not None and dataset.has_masks and "joint" in methods
        found: dict[str, dict[str, Detections]] = {name: {} for name in sets}
        with progress_bar() as bar:
            for name, method in bar.track(list(product(sets, methods)), description="Scoring"):
                maps = (explain and method == methods[0]) or (locates and method == "joint")
                level = None if tuned and method == "joint" else alpha
                found[name][method] = detector.detect(sets[name], level, method, explain=maps)
        pixels = _pixel_metrics(dataset, found) if dataset and locates else {}
        return cls(detector, sets, found, alpha, dataset is not None, pixels, tuned)

    @property
    def methods(self) -> list[str]:
        return list(next(iter(self.found.values())))

    @property
    def has_paper_scores(self) -> bool:
        return len(self.detector.fitted_methods) > 1

    @property
    def outliers(self) -> list[str]:
        names = [name for name in self.sets if name != NORMAL]
        if not self.pooled:
            return names
        return [ALL, *names] if len(names) > 1 else [ALL]

    @property
    def rows(self) -> list[tuple[str, str]]:
        return list(product(self.outliers, self.methods))

    @property
    def columns(self) -> dict[str, str]:
        smallest = self.detector.calibration.smallest_alpha
        rare = {f"caught_at_{x:g}": f"At {x:g}" for x in RARE_ALPHAS if x >= smallest}
        return IMAGE_METRICS | (PIXEL_METRICS if self.pixels else {}) | rare | FLAGGED

    def scores(self, name: str, method: str) -> Scores:
        return np.concatenate([found.scores for found in self._parts(name, method)])

    def figures(self, columns: Iterable[str] | None = None) -> NDArray[np.float64]:
        """[rows, columns] in percent; NaN where there is nothing to measure a figure on."""
        rows = [self._figures(name, method) for name, method in self.rows]
        return np.array([[row.get(x, np.nan) for x in columns or self.columns] for row in rows])

    def by_seed(self) -> NDArray[np.float64]:
        """[rows, columns, seeds]"""
        return np.stack([self.figures(), *(figures for _, figures in self.repeats)], axis=2)

    @property
    def alphas(self) -> list[float]:
        return [self.alpha, *(alpha for alpha, _ in self.repeats)]

    def table(self) -> tuple[list[str], list[list[str]]]:
        """The header and the cells, for the terminal and the page."""
        return ["Outliers", "Method", *self.columns.values()], [
            [*row, *("" if np.isnan(x).any() else mean_and_deviation(x) for x in figures)]
            for row, figures in zip(self.rows, self.by_seed(), strict=True)
        ]

    def caption(self) -> str:
        normal = len(self.sets[NORMAL].names) if NORMAL in self.sets else 0
        alpha = " to ".join(f"{end:g}" for end in sorted({min(self.alphas), max(self.alphas)}))
        pixels = f" AUPRO is taken up to a false-positive rate of {PRO_LIMIT:.0%}."
        rare = " A column 'At' gives the outliers caught at a smaller alpha."
        seeds = f" Each is the mean ± the standard deviation over {len(self.alphas)} seeds."
        return (
            f"In percent, against {normal:,} normal images. "
            f"The positive class is {POSITIVE_CLASS}: FPR80 is the share of normal images flagged "
            f"when 80% of outliers are. The last two columns are at alpha={alpha}"
            + (", but for joint at its tuned threshold." if self.tuned else ".")
            + (rare if any(name.startswith("caught") for name in self.columns) else "")
            + (pixels if self.pixels else "")
            + (seeds if self.repeats else "")
        )

    def record(self) -> dict[str, Any]:
        def named(values: NDArray[np.float64]) -> dict[str, Any]:
            pairs = zip(self.columns, values.tolist(), strict=True)
            return {key: None if np.isnan(x).any() else x for key, x in pairs if key not in FLAGGED}

        results: list[dict[str, Any]] = []
        flagged: dict[str, dict[str, Any]] = {method: {"ood": {}} for method in self.methods}
        for (name, method), figures in zip(self.rows, self.by_seed(), strict=True):
            results.append({"ood": name, "method": method, **named(figures.mean(1))})
            outliers, normal = figures[-2:].mean(1).tolist()
            flagged[method]["ood"][name] = outliers
            flagged[method]["id"] = None if math.isnan(normal) else normal
            if self.repeats:
                results[-1] |= {"std": named(figures.std(1, ddof=1)), "by_seed": named(figures)}
        return {
            "results": results,
            "seeds": len(self.alphas),
            "alpha": statistics.mean(self.alphas),
            "tuned": self.tuned,
            "positive_class": POSITIVE_CLASS,
            "flagged": flagged,
            "images": {name or "normal": len(batch.names) for name, batch in self.sets.items()},
            "preprocessing": asdict(self.detector.preprocessing),
            "summary": asdict(self.detector.summary),
        }

    def _parts(self, name: str, method: str) -> list[Detections]:
        names = (
            [key for key in self.sets if key != NORMAL] if self.pooled and name == ALL else [name]
        )
        return [self.found[key][method] for key in names]

    def _flagged(self, name: str, method: str) -> float:
        return 100 * float(np.concatenate([x.is_ood for x in self._parts(name, method)]).mean())

    def _figures(self, name: str, method: str) -> dict[str, float]:
        figures = {"flagged": self._flagged(name, method)}
        if NORMAL in self.sets:
            figures |= asdict(measure(self.scores(NORMAL, method), self.scores(name, method)))
            figures["normal_flagged"] = self._flagged(NORMAL, method)
        calibration, scores = self.detector.calibration, self.scores(name, method)
        for alpha in RARE_ALPHAS:
            if alpha >= calibration.smallest_alpha_of(method):
                flagged = decide(calibration, method, scores, Rule(alpha)).is_ood
                figures[f"caught_at_{alpha:g}"] = 100 * float(flagged.mean())
        if method == "joint" and (pixels := self.pixels.get(name)):
            figures |= asdict(pixels)
        return figures


def _pixel_metrics(
    dataset: InspectionSet, found: dict[str, dict[str, Detections]]
) -> dict[str, PixelMetrics | None]:
    counts = {name: PixelCounts() for name in [NORMAL, *found]}
    for name, joint in ((name, found[name]["joint"]) for name in found):
        for image, size, anomaly_map in zip(joint.names, joint.sizes, joint.maps, strict=True):
            counts[name].add(anomaly_map, dataset.truth(image, size))
    each = {name: (counts[name] + counts[NORMAL]).metrics() for name in found if name != NORMAL}
    return each | {ALL: reduce(add, counts.values()).metrics()}
