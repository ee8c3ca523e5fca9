"""Regenerates the tables of docs/backbone.md. Run it again to continue after an interruption."""

import argparse
import sys
from pathlib import Path

import numpy as np
import torch
from scipy import stats

from ..quality.runs import file_stem
from ..quality.tables import markdown
from .trials import TRIALS, results


def auroc(normal, outliers, axis=-1):
    above = stats.mannwhitneyu(normal, outliers, axis=axis, method="asymptotic").statistic
    return 100 * above / (np.shape(normal)[axis] * np.shape(outliers)[axis])


def with_interval(scores: dict[str, list[float]], outliers: str) -> str:
    """95%, by resampling the test images."""
    samples = scores["normal"], scores[outliers]
    interval = stats.bootstrap(samples, auroc, n_resamples=2000, method="percentile", rng=0)
    return "{:.1f} ({:.1f}-{:.1f})".format(auroc(*samples), *interval.confidence_interval)


def table(name: str, found: dict) -> str:
    outliers = list(TRIALS[name].tests)[1:]
    measures = {"Fit, s": found["fit"], "Images a second": found["rate"]}
    measures = {title: values for title, values in measures.items() if values}
    rows = [
        [contender]
        + [with_interval(scores, other) for other in outliers]
        + [
            f"{values[contender]:.3g}" if contender in values else ""
            for values in measures.values()
        ]
        for contender, scores in found["scores"].items()
    ]
    return markdown(f"{name}, {TRIALS[name].train:,} images", ["", *outliers, *measures], rows)


parser = argparse.ArgumentParser("python -m benchmarks.backbone", description=__doc__)
parser.add_argument("--data", type=Path, required=True, help="see docs/quality.md for its files")
parser.add_argument("--output", type=Path, required=True, help="a folder for the raw scores")
parser.add_argument("--only", nargs="+", choices=TRIALS, default=TRIALS)
options = parser.parse_args()
if torch.cuda.is_available():
    parser.error("PyOD would take the GPU; hide it with CUDA_VISIBLE_DEVICES=")
options.output.mkdir(parents=True, exist_ok=True)
for name in options.only:
    print(f"{name} ...", file=sys.stderr)
    cache = options.output / f"{file_stem(f'backbone {name}', 0)}.json"
    print(table(name, results(TRIALS[name], options.data, cache)), flush=True)
