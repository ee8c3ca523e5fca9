from pathlib import Path

import pytest
import torch

from avoid_kernels import library
from avoid_kernels.sources import source_hash

ROOT = Path(__file__).parent.parent


def pytest_sessionstart():
    if library.source_hash != source_hash(ROOT / "csrc"):
        pytest.exit("the installed kernels were built from other sources; run `pip install .`", 1)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)
