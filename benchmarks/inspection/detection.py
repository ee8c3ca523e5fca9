"""Image AUROC and AUPRO from all training images, and AUROC from a few."""

from dataclasses import astuple
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

from avoid_ext.data.inspection import InspectionSet
from avoid_ext.detection.regions import at_size
from avoid_ext.report.localisation import PixelCounts
from avoid_ext.report.metrics import measure

from ..results import Results, cached, markdown, with_interval
from .sets import (
    BACKBONES,
    PIXELS_ONLY,
    SETS,
    files,
    fit,
    is_defective,
    model,
    on_each_set,
    open_set,
    shuffled,
)

CONTENDERS = (*BACKBONES, "PatchCore")
FEW = {16: 1, 5: 4}  # images, and disjoint draws of that many


def pixel_metrics(dataset: InspectionSet, test: list[Path], maps) -> np.ndarray:
    """Pixel AUROC and AUPRO at each image's own size."""
    counts = PixelCounts()
    for path, coarse in zip(test, maps, strict=True):
        size = Image.open(path).size[::-1]
        counts.add(at_size(coarse, size), dataset.truth(str(path), size))
    return np.array(astuple(counts.metrics()))


def peer_answers(dataset: InspectionSet, output: Path) -> dict[str, np.ndarray]:
    def compute() -> Results:
        from . import patchcore

        scores, maps = patchcore.run(files(dataset.train), files(dataset.root / "test"))
        return {"test": {"scores": scores, "maps": maps}}

    return cached(output / f"{dataset.root.name} PatchCore's maps.npz", compute)["test"]


def whole_set(contender: str, dataset: InspectionSet, output: Path) -> Results:
    test = files(dataset.root / "test")
    if contender == "PatchCore":
        raw = peer_answers(dataset, output)
        scores, maps, flagged = {"joint": raw["scores"]}, raw["maps"], {}
    else:
        detector = model(contender, dataset, output)
        found = detector.detect(test, detector.summary.alpha)
        scores = {"joint": found.scores} | {name: -x for name, x in found.surprises.items()}
        maps, flagged = found.findings.maps, {"flagged": found.is_ood}
    bad, columns = is_defective(test), scores | flagged
    return {
        "normal": {name: values[~bad] for name, values in columns.items()},
        "defects": {name: values[bad] for name, values in columns.items()},
        "pixels": {"both": pixel_metrics(dataset, test, maps) if dataset.has_masks else []},
    }


def few_images(contender: str, dataset: InspectionSet) -> Results:
    train, test, aurocs = shuffled(files(dataset.train)), files(dataset.root / "test"), {}
    bad = is_defective(test)
    for count, draws in FEW.items():
        fits = (fit(contender, train[draw * count :][:count]) for draw in range(draws))
        scores = [detector.score_samples(test) for detector in fits]
        aurocs[str(count)] = [measure(x[~bad], x[bad]).auroc for x in scores]
    return {"auroc": aurocs}


def _auroc(run: Results, score: str) -> float:
    return measure(run["normal"][score], run["defects"][score]).auroc


def _with_mean(label: str, values: list[float]) -> list[str]:
    return [label, *(f"{value:.1f}" for value in [*values, np.mean(values)])]


def main_tables(data: Path, output: Path) -> str:
    runs = {
        contender: {
            name: cached(
                output / f"{name} {contender}.npz",
                partial(whole_set, contender, open_set(data, name), output),
            )
            for name in (*SETS, PIXELS_ONLY)
        }
        for contender in CONTENDERS
    }
    images = [
        [name]
        + [
            with_interval(runs[x][name]["normal"]["joint"], runs[x][name]["defects"]["joint"])
            for x in CONTENDERS
        ]
        for name in SETS
    ]
    means = (np.mean([_auroc(runs[x][name], "joint") for name in SETS]) for x in CONTENDERS)
    images.append(["Mean", *(f"{mean:.1f}" for mean in means)])
    masked = [name for name in SETS if len(runs["Default"][name]["pixels"]["both"])]
    pixels = [
        [
            *_with_mean(f"{x}, {title}", [runs[x][name]["pixels"]["both"][at] for name in masked]),
            f"{runs[x][PIXELS_ONLY]['pixels']['both'][at]:.1f}",
        ]
        for at, title in [(1, "AUPRO"), (0, "pixel AUROC")]
        for x in CONTENDERS
    ]
    kinds = [
        _with_mean(f"{x}, `{score}`", [_auroc(runs[x][name], score) for name in SETS])
        for x in BACKBONES
        for score in ("joint", "patch", "meaning", "layout")
        if score in runs[x][SETS[0]]["normal"]
    ]
    flagged = [
        _with_mean(part, [100 * runs["Default"][name][part]["flagged"].mean() for name in SETS])
        for part in ("normal", "defects")
    ]
    return "\n".join(
        [
            markdown("Image AUROC", ["", *CONTENDERS], images),
            markdown("Pixels", ["", *masked, "Mean", PIXELS_ONLY], pixels),
            markdown("Each kind alone", ["", *SETS, "Mean"], kinds),
            markdown("Flagged by default", ["", *SETS, "Mean"], flagged),
        ]
    )


def few_table(data: Path, output: Path) -> str:
    rows = []
    for contender in BACKBONES:
        runs = [run["auroc"] for run in on_each_set(few_images, "few", contender, data, output)]
        rows += [
            _with_mean(f"{contender}, {count} images", [run[str(count)].mean() for run in runs])
            for count in FEW
        ]
    return markdown("Few images", ["", *SETS, "Mean"], rows)


def aupro_table(data: Path, output: Path) -> str:
    """Our AUPRO beside anomalib's, on PatchCore's maps at their own size."""
    from . import patchcore

    rows = []
    for dataset in (open_set(data, name) for name in ("bottle", "grid", PIXELS_ONLY)):
        maps, counts, truths = peer_answers(dataset, output)["maps"], PixelCounts(), []
        for path, one in zip(files(dataset.root / "test"), maps, strict=True):
            counts.add(one, truth := dataset.truth(str(path), one.shape))
            truths.append(np.zeros(one.shape, bool) if truth is None else truth)
        figures = counts.metrics().aupro, patchcore.aupro(list(maps), truths)
        rows.append([dataset.root.name, *(f"{figure:.2f}" for figure in figures)])
    return markdown("AUPRO", ["", "Ours", "anomalib's"], rows)
