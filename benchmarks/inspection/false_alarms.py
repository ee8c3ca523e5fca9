"""How many good parts are flagged: over many draws, and after harmless and gross changes."""

import io
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image
from scipy import ndimage

from avoid_ext.data.inspection import InspectionSet

from ..results import Results, cached, markdown
from .sets import BACKBONES, SETS, files, fit, model, on_each_set, open_set, shuffled

# Images in a fit -> the draws for each set, and the pool of training images that they come from.
DRAWS = {5: (8, 30), 20: (4, 30), 100: (3, 100 + 25)}
NEW_IMAGES, GOOD_IMAGES, GROSS_IMAGES = 25, 30, 4


def draws(contender: str, dataset: InspectionSet) -> Results:
    """The promised and the found rate of each draw, on other images of the training folder."""
    train, rates = shuffled(files(dataset.train)), {}
    for count, (repeats, pool) in DRAWS.items():
        rates[str(count)] = []
        for seed in range(repeats):
            order = shuffled(train[:pool], seed) + train[pool:]
            detector = fit(contender, order[:count])
            alpha = detector.summary.alpha
            flagged = detector.is_ood(order[count:][:NEW_IMAGES], alpha).mean()
            rates[str(count)].append([detector.calibration.false_alarm_rate(alpha), flagged])
    return {"rates": rates}


def _bytes(levels: np.ndarray) -> np.ndarray:
    return levels.round().clip(0, 255).astype(np.uint8)


def _moved(image: np.ndarray, down: float, right: float) -> np.ndarray:
    return ndimage.shift(image.astype(np.float32), (down, right, 0), order=1, mode="nearest")


def _saved(levels: np.ndarray, kind: str) -> np.ndarray:
    Image.fromarray(_bytes(levels)).save(file := io.BytesIO(), kind, quality=90)
    return np.asarray(Image.open(file))


HARMLESS = {
    "Unchanged": lambda x: x,
    "5% brighter, moved 3 pixels, JPEG 90": lambda x: _saved(1.05 * _moved(x, 3, 3), "JPEG"),
    "5% darker, moved 3 pixels, JPEG 90": lambda x: _saved(0.95 * _moved(x, -3, 3), "JPEG"),
    "Gamma 1.05, moved 1.5 pixels, WebP 90": lambda x: _saved(
        255 * (_moved(x, 1.5, -1.5).clip(0) / 255) ** 1.05, "WEBP"
    ),
}
GROSS = {
    "Black": lambda x: 0 * x,
    "Half as bright": lambda x: x // 2,
    "Blurred by 3 pixels": lambda x: ndimage.gaussian_filter(x, (3, 3, 0)),
}


def changes(contender: str, dataset: InspectionSet, other: InspectionSet, output: Path) -> Results:
    detector = model(contender, dataset, output)
    good = [np.asarray(Image.open(x).convert("RGB")) for x in shuffled(files(dataset.good))]
    size = good[0].shape[1::-1]
    sets = {name: map(change, good[:GOOD_IMAGES]) for name, change in HARMLESS.items()}
    sets |= {name: map(change, good[:GROSS_IMAGES]) for name, change in GROSS.items()}
    others = files(other.train)[:GROSS_IMAGES]
    sets["Another product"] = (Image.open(path).resize(size) for path in others)
    return {"flagged": {name: detector.is_ood(images) for name, images in sets.items()}}


def draws_table(data: Path, output: Path) -> str:
    rows = []
    for contender in BACKBONES:
        runs = [run["rates"] for run in on_each_set(draws, "draws", contender, data, output)]
        for count in DRAWS:
            rates = 100 * np.concatenate([run[str(count)] for run in runs])
            (promised, found), error = rates.mean(0), rates[:, 1].std(ddof=1) / len(rates) ** 0.5
            cells = [str(count), str(len(rates)), f"{promised:.1f}", f"{found:.1f} ±{error:.1f}"]
            rows.append([contender, *cells])
    return markdown("False alarms", ["", "Images", "Fits", "Promised", "Flagged"], rows)


def changes_table(data: Path, output: Path) -> str:
    runs = {
        contender: [
            cached(
                output / f"{name} {contender} changes.npz",
                partial(changes, contender, open_set(data, name), open_set(data, other), output),
            )["flagged"]
            for name, other in zip(SETS, np.roll(SETS, 1), strict=True)
        ]
        for contender in BACKBONES
    }
    rows = [
        [change]
        + [f"{100 * np.concatenate([x[change] for x in runs[one]]).mean():.1f}" for one in runs]
        for change in runs["Default"][0]
    ]
    return markdown("Flagged after a change", ["", *BACKBONES], rows)
