"""Whether an op runs its kernel or its reference implementation."""

import threading
import warnings
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager

import torch
from torch import Tensor

from . import library


class _Choice(threading.local):
    references = False
    unchecked = False


_choice = _Choice()
_obstacles: dict[torch.device, str | None] = {}
_checking = threading.Lock()


@contextmanager
def _choosing(references: bool, unchecked: bool) -> Iterator[None]:
    before = _choice.references, _choice.unchecked
    _choice.references, _choice.unchecked = references, unchecked
    try:
        yield
    finally:
        _choice.references, _choice.unchecked = before


def references_only() -> AbstractContextManager[None]:
    """Within it, this thread's ops are plain torch, as exporting and a baseline need them."""
    return _choosing(references=True, unchecked=False)


def kernels_only() -> AbstractContextManager[None]:
    """Within it, this thread calls the kernels even where they fail, as a check of them must."""
    return _choosing(references=False, unchecked=True)


def has_cpu_kernel(tensor: Tensor) -> bool:
    """For an op that torch's own libraries serve well on every other device."""
    return tensor.is_cpu and not _choice.references


def has_kernel(tensor: Tensor) -> bool:
    """For an op with kernels for the CPU and for CUDA."""
    return not _choice.references and (tensor.is_cpu or kernels_run_on(tensor.device))


def kernels_run_on(device: torch.device) -> bool:
    """The first call for a device checks them there, and warns if they cannot be used."""
    if device.type in ("cpu", "meta") or _choice.unchecked:
        return device.type != "meta"
    if device not in _obstacles:
        with _checking:
            if device not in _obstacles:
                _obstacles[device] = obstacle = why_no_kernels(device)
                if obstacle:
                    warnings.warn(
                        f"avoid_ext runs on {device} without its kernels: {obstacle}. Plain torch "
                        "ops give the same scores, but expect thumbnails and the paper's scores to "
                        "be several times slower; a backbone loses nothing. `avoid info "
                        "--benchmark` times this device, and device='cpu' uses the CPU's kernels",
                        stacklevel=1,
                    )
    return _obstacles[device] is None


# What `torch.compiler.assume_constant_result` does, without its seconds of imports.
vars(kernels_run_on)["_dynamo_marked_constant"] = True


def why_no_kernels(device: torch.device) -> str | None:
    """Runs the self-check. None if every kernel passes on `device`."""
    from .self_check import kernel_faults

    if obstacle := library.why_not_built_for(device):
        return obstacle
    with ThreadPoolExecutor(1) as thread:  # free of the caller's fake tensors and other modes
        faults = thread.submit(kernel_faults, device).result()
    for name, fault in faults.items():
        if fault:
            return (
                f"{name} {fault} (built for CUDA architectures "
                f"{' '.join(library.cuda_architectures)}; a newer driver, or "
                f"`{library.REBUILD}` on this machine, may mend that)"
            )
    return None
