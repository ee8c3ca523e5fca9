import pytest
import torch

from avoid_kernels import library

INSTRUCTION_SETS = ["baseline", "avx2", "avx512"]


def using(name):
    if name not in library.instruction_sets():
        pytest.skip(f"this processor has no {name}")
    before = library.instruction_set()
    library.use_instruction_set(name)
    yield torch.device("cpu")
    library.use_instruction_set(before)


@pytest.fixture(params=INSTRUCTION_SETS)
def cpu(request):
    """Runs a test on every instruction set that this machine has."""
    yield from using(request.param)


@pytest.fixture(params=[*INSTRUCTION_SETS, "cuda"])
def device(request):
    """The same, and on a GPU if there is one."""
    if request.param == "cuda" and (reason := library.why_no_cuda()):
        pytest.skip(reason)
    yield from [torch.device("cuda")] if request.param == "cuda" else using(request.param)
