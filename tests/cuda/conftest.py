import mmap
import os
import shutil
import sys

import pytest
import torch
from emulator_build import LIBRARY_VARIABLE, Emulator, build


@pytest.fixture(scope="session")
def compiler():
    if sys.platform != "linux" or not shutil.which("g++"):
        pytest.skip("running the CUDA kernels on the CPU needs Linux and g++")


@pytest.fixture(scope="session")
def emulator(compiler, tmp_path_factory):
    return Emulator(os.environ.get(LIBRARY_VARIABLE) or build(tmp_path_factory.mktemp("emulator")))


@pytest.fixture
def kernels(emulator):
    """In deterministic mode torch fills new tensors with NaN, which shows unwritten outputs."""
    torch.manual_seed(0)
    before = torch.get_deterministic_debug_mode()
    torch.set_deterministic_debug_mode("error")
    yield emulator
    torch.set_deterministic_debug_mode(before)


@pytest.fixture
def far_apart():
    """Copies a tensor so that one axis spans over 2^31 elements, in pages mostly never touched."""

    def spread(tensor, axis):
        strides = list(tensor.stride())
        strides[axis] = 2**31 // (tensor.shape[axis] - 1) + tensor.numel()
        size = (2**31 + tensor.numel() * (tensor.shape[axis] + 1)) * tensor.itemsize
        memory = torch.frombuffer(mmap.mmap(-1, size), dtype=tensor.dtype)
        return memory.as_strided(tensor.shape, strides).copy_(tensor)

    return spread
