import os
from pathlib import Path

import pytest
import torch

from avoid_ext import Detector, example
from avoid_ext.models import VAE, Architecture
from avoid_ext.runtime import threads
from avoid_kernels import library
from avoid_kernels.sources import source_hash

ROOT = Path(__file__).parent.parent


def pytest_sessionstart():
    threads._load.forked = True  # or the last bits from a user's VAE would follow the load
    if "PYTEST_XDIST_WORKER" in os.environ:  # each has one core, and so have its subprocesses
        os.environ["OMP_NUM_THREADS"] = "1"
        torch.set_num_threads(1)
    if library.source_hash != source_hash(ROOT / "csrc"):
        pytest.exit("the installed kernels were built from other sources; run `pip install .`", 1)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def clothes():
    """Training and test images, uint8 [N, 1, 28, 28]."""
    return example.clothes()


@pytest.fixture(scope="session")
def digits():
    return example.digits()[:300]


@pytest.fixture(scope="session")
def detector(clothes):
    """Shared, so a test that changes it works on a copy."""
    return Detector(device="cpu").fit(clothes[0][:1500], epochs=3)


@pytest.fixture(scope="session")
def model_file(detector, tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "clothes.safetensors"
    detector.save(path)
    return path


@pytest.fixture(scope="session")
def quick():
    """Fits a tiny network for one epoch, for tests of everything around the VAE."""

    def fit(images, *, seed=0, epochs=1, **options):
        vae = VAE(*images.shape[1:], Architecture(latent=8, widths=(4, 8, 8)), seed=seed)
        return Detector(seed=seed, device="cpu", vae=vae).fit(images, epochs=epochs, **options)

    return fit
