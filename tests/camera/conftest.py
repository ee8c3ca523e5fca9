import numpy as np
import pytest

from avoid_ext import Detector, example


@pytest.fixture(scope="session")
def plates():
    """(first seed, count, defect) -> uint8 [count, 240, 320, 3]."""

    def draw(first, count, defect=None):
        return np.stack([example.plate(first + index, defect)[0] for index in range(count)])

    return draw


@pytest.fixture(scope="session")
def train(plates):
    return plates(0, 40)


@pytest.fixture(scope="session")
def good(plates):
    return plates(100, 60)


@pytest.fixture(scope="session")
def inspector(train):
    """Shared, so a test that changes it works on a copy."""
    return Detector(device="cpu", backbone=None).fit(train)
