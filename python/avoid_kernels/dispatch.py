"""Whether an op runs its kernel or its reference implementation."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from torch import Tensor


class _Choice(threading.local):
    references = False


_choice = _Choice()


@contextmanager
def references_only() -> Iterator[None]:
    """Within it, this thread's ops are plain torch, as exporting and a baseline need them."""
    before, _choice.references = _choice.references, True
    try:
        yield
    finally:
        _choice.references = before


def has_cpu_kernel(tensor: Tensor) -> bool:
    """For an op that torch's own libraries serve well on every other device."""
    return tensor.is_cpu and not _choice.references


def has_kernel(tensor: Tensor) -> bool:
    """For an op with kernels for the CPU and for CUDA."""
    return (tensor.is_cpu or tensor.is_cuda) and not _choice.references
