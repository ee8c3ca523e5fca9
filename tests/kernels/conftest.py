import pytest
import torch

from avoid_kernels import library


@pytest.fixture(params=["baseline", "avx2", "avx512", "cuda"])
def device(request):
    """Runs a test on every instruction set and device that this machine has."""
    if request.param == "cuda":
        if reason := library.why_no_cuda():
            pytest.skip(reason)
        yield torch.device("cuda")
        return
    if request.param not in library.instruction_sets():
        pytest.skip(f"this processor has no {request.param}")
    before = library.instruction_set()
    library.use_instruction_set(request.param)
    yield torch.device("cpu")
    library.use_instruction_set(before)
