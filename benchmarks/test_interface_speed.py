"""Everything that a user calls, on inputs that nothing was tuned on."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils.data import DataLoader, TensorDataset

from avoid_ext import Detector
from avoid_ext.cli.main import execute
from avoid_ext.runtime.options import METHODS

from .pictures import RGB, crops, named, photographs

SIZES = [RGB, (3, 20, 36), (3, 64, 64), (3, 128, 128)]


@pytest.fixture
def detector(model_file, device):
    return Detector.load(model_file(RGB), device=device)


def python(*arguments):
    return subprocess.run([sys.executable, *arguments], check=True, capture_output=True).stdout


@pytest.fixture
def score_command(monkeypatch, device, tmp_path):
    """In this process, so without the start-up. Returns the number of rows."""

    def run(*arguments):
        flags = ["-o", tmp_path / "scores.csv", "--device", device]
        monkeypatch.setattr(sys, "argv", ["score", *map(str, [*arguments, *flags])])
        execute("score")
        return (tmp_path / "scores.csv").read_text().count("\n") - 1

    return run


def test_wide_folder_of_photographs(race, score_command, model_file, tmp_path):
    (folder := tmp_path / "photographs").mkdir()
    for index in range(10):
        picture = Image.fromarray(photographs()[index % 2].permute(1, 2, 0).numpy())
        picture.rotate(index).resize((1224, 816)).save(folder / f"{index}.jpg", quality=90)
    for index in range(10, 300):
        (folder / f"{index}.jpg").hardlink_to(folder / f"{index % 10}.jpg")

    def thumbnail(path):
        with Image.open(path) as image:
            return image.resize((64, 64), Image.Resampling.BILINEAR)

    def decode():
        with ThreadPoolExecutor(torch.get_num_threads()) as pool:
            return len(list(pool.map(thumbnail, folder.iterdir())))

    ours = partial(score_command, model_file((3, 64, 64)), folder)
    baselines = {"Pillow, only decoding and resizing": decode}
    assert race("`score`, 300 JPEGs of 1 megapixel", ours, baselines) == (300, 300)


@pytest.mark.parametrize("method", METHODS)
def test_wide_methods(alone, detector, method):
    job = partial(detector.score_samples, crops(1000, RGB), method)
    assert np.isfinite(alone(f"`{method}`, 1,000 of {named(RGB)}", job)).all()


@pytest.mark.parametrize(
    ("count", "shape"),
    [(10_000, RGB), *((count, size) for size in SIZES for count in (7, 200))],
    ids=str,
)
def test_wide_sizes(alone, model_file, device, count, shape):
    job = partial(
        Detector.load(model_file(shape), device=device).score_samples, crops(count, shape)
    )
    assert len(alone(f"`joint`, {count:,} of {named(shape)}", job, 3 if count > 7 else 30)) == count


@pytest.mark.parametrize("container", ["floats", "a DataLoader", "PIL images", "a folder of PNGs"])
def test_wide_containers(alone, detector, tmp_path, container):
    images = crops(1000, RGB)
    pictures = [Image.fromarray(image) for image in images.permute(0, 2, 3, 1).numpy()]
    for index, picture in enumerate(pictures if container == "a folder of PNGs" else ()):
        picture.save(tmp_path / f"{index:04}.png")
    source = {
        "floats": images / 255,
        "a DataLoader": DataLoader(TensorDataset(images), batch_size=50),
        "PIL images": pictures,
        "a folder of PNGs": tmp_path,
    }[container]
    scores = alone(f"`joint`, 1,000 from {container}", partial(detector.score_samples, source))
    assert (scores == detector.score_samples(images)).all()


def test_wide_explain(alone, detector):
    assert len(alone("`explain`, 1,000", partial(detector.explain, crops(1000, RGB))).maps) == 1000


def test_wide_detect(alone, detector):
    assert len(alone("`detect`, 1,000", partial(detector.detect, crops(1000, RGB)))) == 1000


def test_wide_save(alone, detector, model_file, tmp_path):
    alone("`save`", partial(detector.save, tmp_path / "model"))
    assert (tmp_path / "model").read_bytes() == model_file(RGB).read_bytes()


def test_wide_load(alone, model_file, device):
    assert alone("`load`", partial(Detector.load, model_file(RGB), device=device)).size == RGB[1:]


@pytest.mark.parametrize("flags", [[], ["--report", "report.html"]], ids=["csv", "report"])
def test_wide_score(alone, score_command, model_file, monkeypatch, tmp_path, flags):
    monkeypatch.chdir(tmp_path)
    np.save("images.npy", crops(1000, RGB))
    job = partial(score_command, model_file(RGB), "images.npy", *flags)
    assert alone(f"`{' '.join(['score', *flags[:1]])}`, 1,000 from an `.npy`", job) == 1000


def test_wide_help(alone):
    assert b"usage" in alone("`--help`", partial(python, "-m", "avoid_ext.evaluate", "--help"))


def test_wide_start(alone, model_file, tmp_path):
    np.save(tmp_path / "image.npy", crops(1, RGB))
    job = partial(python, "-m", "avoid_ext.score", model_file(RGB), tmp_path / "image.npy")
    assert alone("`score` of one image, in a new process", job).count(b"\n") == 2


def test_wide_first_use(benchmark, report, model_file):
    """In a new process, after `import torch`."""
    code = f"""
import time, torch
times = [time.perf_counter()]
from avoid_ext import Detector
times.append(time.perf_counter())
detector = Detector.load({str(model_file(RGB))!r})
times.append(time.perf_counter())
detector.score_samples(torch.zeros(1, *{RGB}).byte())
print(*times, time.perf_counter())
"""
    runs = benchmark.pedantic(lambda: [python("-c", code).split() for _ in range(3)])
    steps = ["Importing `Detector` after torch", "The first `load`", "The first score"]
    for step, seconds in zip(steps, np.median(np.diff(np.double(runs)), axis=0), strict=True):
        report(step, seconds)
