"""Raw scores that are kept so that nothing is measured twice, and the tables made from them."""

import io
import re
from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np
from scipy import stats

from avoid_ext.report.metrics import measure
from avoid_ext.runtime.files import write_atomically

Results = dict[str, dict[str, np.ndarray]]  # a set of images -> a kind of score -> its values


def file_stem(name: str, seed: int) -> str:
    return re.sub(r"\W+", "-", f"{name} seed {seed}").lower()


def cached(path: Path, compute: Callable[[], Results]) -> Results:
    """In the `.npz` file, an array's name is `set:score`."""
    if not path.exists():
        parts = compute()
        arrays = {f"{name}:{key}": parts[name][key] for name in parts for key in parts[name]}
        np.savez(file := io.BytesIO(), **{key: np.asarray(arrays[key]) for key in arrays})
        write_atomically(path, file.getvalue())
    found: Results = {}
    with np.load(path) as saved:
        for key in saved:
            name, score = key.split(":")
            found.setdefault(name, {})[score] = saved[key]
    return found


def auroc(results: Results, outliers: str, score: str) -> float:
    return measure(results["normal"][score], results[outliers][score]).auroc


def with_interval(normal, outliers) -> str:
    """The AUROC and its 95% interval, by resampling the test images."""

    def statistic(normal, outliers, axis=-1):
        above = stats.mannwhitneyu(normal, outliers, axis=axis, method="asymptotic").statistic
        return 100 * above / (np.shape(normal)[axis] * np.shape(outliers)[axis])

    samples = normal, outliers
    interval = stats.bootstrap(samples, statistic, n_resamples=2000, method="percentile", rng=0)
    return "{:.1f} ({:.1f}-{:.1f})".format(statistic(*samples), *interval.confidence_interval)


def markdown(title: str, header: list[str], rows: Iterable[list[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return f"\n{title}\n\n" + "\n".join(f"| {' | '.join(line)} |" for line in lines)
