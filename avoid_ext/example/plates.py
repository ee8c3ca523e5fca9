"""Drawn camera images of a metal plate with four screws, good and defective."""

import math
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFilter

from ..runtime.files import StrPath

DEFECTS = ("scratch", "stain", "missing_screw")
WIDTH, HEIGHT = 320, 240
FINE = 2  # it is drawn so many times larger, for smooth edges
SCREWS = ((64, 58), (256, 58), (64, 182), (256, 182))
Pixels = NDArray[np.uint8]


def plate(seed: int, defect: str | None = None) -> tuple[Pixels, NDArray[np.bool_]]:
    """uint8 [240, 320, 3], and where its defect is. A seed gives the same plate with or without."""
    random = np.random.default_rng(seed)
    brushed = Image.fromarray(random.normal(170, 5, (FINE * HEIGHT // 2, 12)).astype(np.float32))
    metal = np.asarray(brushed.resize((FINE * WIDTH, FINE * HEIGHT), Image.Resampling.BICUBIC))
    face = Image.new("L", (FINE * WIDTH, FINE * HEIGHT))
    ImageDraw.Draw(face).rounded_rectangle(_box(160, 120, 124, 90), 14 * FINE, 255)
    picture = Image.new("RGB", face.size, (38, 52, 46))
    picture.paste(Image.fromarray((metal[..., None] * [0.96, 1, 1.06]).astype(np.uint8)), mask=face)
    truth = Image.new("L", face.size)
    draw, mark = ImageDraw.Draw(picture, "RGBA"), ImageDraw.Draw(truth)
    draw.ellipse(_box(160, 120, 26, 26), (38, 52, 46), (110, 114, 122), 3 * FINE)

    missing, (x, y) = random.integers(4), random.uniform((95, 48), (225, 72))
    for index, (left, top) in enumerate(SCREWS):
        turn = random.uniform(0, math.pi)
        if defect == "missing_screw" and index == missing:
            mark.ellipse(_box(left, top, 13, 13), 255)
        else:
            draw.ellipse(_box(left, top, 13, 13), (196, 168, 92), (104, 88, 48), FINE)
            draw.line(_box(left, top, 9 * math.cos(turn), 9 * math.sin(turn)), (70, 58, 30), 6)
    y, turn = random.choice([y, HEIGHT - y]), random.uniform(0.5, 2.6)
    if defect == "scratch":
        ends = _box(x, y, 14 * math.cos(turn), 14 * math.sin(turn))
        draw.line(ends, (80, 80, 86, 200), FINE + 1)
        mark.line(ends, 255, 3 * FINE)
    if defect == "stain":
        draw.ellipse(_box(x, y, 7, 5), (130, 76, 36, 150))
        mark.ellipse(_box(x, y, 7, 5), 255)

    angle, offset = random.normal(0, 0.6), tuple(FINE * random.normal(0, 2, 2))
    picture, truth = (
        x.rotate(angle, Image.Resampling.BILINEAR, translate=offset, fillcolor=x.getpixel((0, 0)))
        for x in (picture.filter(ImageFilter.GaussianBlur(1)), truth)
    )
    levels = np.asarray(picture.reduce(FINE)) * random.normal(1, 0.015)
    levels += random.normal(0, 2, (HEIGHT, WIDTH, 1))
    return levels.round().clip(0, 255).astype(np.uint8), np.asarray(truth.reduce(FINE)) > 127


def write_plates(folder: StrPath, train: int = 30, good: int = 10, defective: int = 4) -> None:
    """A data set in the MVTec layout, with `defective` images for each kind of defect."""
    counts = {"train/good": train, "test/good": good} | {f"test/{x}": defective for x in DEFECTS}
    seeds = iter(range(sum(counts.values())))
    for part, count in counts.items():
        kind = Path(part).name
        for index in range(count):
            pixels, truth = plate(next(seeds), kind if kind in DEFECTS else None)
            files = {f"{part}/{index:03}.png": pixels}
            if kind in DEFECTS:
                files[f"ground_truth/{kind}/{index:03}_mask.png"] = truth * np.uint8(255)
            for name, values in files.items():
                Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
                Image.fromarray(values).save(Path(folder, name))


def _box(x: float, y: float, across: float, down: float) -> list[float]:
    return [FINE * value for value in (x - across, y - down, x + across, y + down)]
