"""The default threads beside one thread, while other programs keep every core busy."""

import subprocess
import sys
from functools import partial

import pytest
import torch

from avoid_ext import Detector
from avoid_ext.models import VAE
from avoid_ext.training import Budget, Subset, train_vae

from .pictures import RGB, crops
from .stock import StockVAE
from .test_camera_speed import fitted, plates

CPU = torch.device("cpu")


def repeated(count, job, *arguments):
    """A median of short calls would hide the few that wait for a core."""
    return lambda: [job(*arguments) for _ in range(count)]


def training(kind):
    images = Subset.of(crops(640, RGB))
    return lambda: train_vae(kind(*RGB), images, images.select(slice(8)), Budget(20))


JOBS = {
    "500 calls on one thumbnail": lambda model: repeated(500, model.score_samples, crops(1, RGB)),
    "4,096 thumbnails": lambda model: partial(model.score_samples, crops(4096, RGB)),
    "training": lambda _: training(VAE),
    "training another's VAE": lambda _: training(StockVAE),
    "3 calls on one camera image": lambda _: repeated(
        3, fitted("auto", CPU).detect, plates(99, 1, (640, 480))
    ),
}


@pytest.mark.parametrize("name", JOBS)
def test_busy(race, request, model_file, name):
    job, threads = JOBS[name](Detector.load(model_file(RGB), device=CPU)), torch.get_num_threads()
    for _ in range(threads):
        other = subprocess.Popen([sys.executable, "-c", "while True: pass"])
        request.addfinalizer(other.wait)
        request.addfinalizer(other.kill)

    def on(count):
        torch.set_num_threads(count)
        return job()

    request.addfinalizer(partial(torch.set_num_threads, threads))
    race(f"Busy, {name}", partial(on, threads), {"one thread": partial(on, 1)})
    assert other.poll() is None, "the other programs must have run all along"
