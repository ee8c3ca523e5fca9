"""Chooses where and how precisely to run, and moves images there."""

import re
import warnings
from collections.abc import Mapping
from functools import cache

import torch
from torch import Tensor

from avoid_kernels import has_int8_products
from avoid_kernels.dispatch import kernels_run_on

from .options import PRECISIONS, check_choice

Device = str | torch.device | None


def choose_device(device: Device) -> torch.device:
    """Torch's accelerator if it has one that works, unless `device` says.

    Where the kernels cannot run, the ops warn once and use their reference implementations.
    """
    try:
        asked = None if device is None else torch.device(device)
    except RuntimeError as error:
        raise ValueError(
            f"device must be cpu, cuda or cuda:N, or another of torch's such as mps; got {device!r}"
        ) from error
    chosen = asked or torch.accelerator.current_accelerator(check_available=True)
    if chosen is None or chosen.type == "cpu":
        return torch.device("cpu")
    try:
        probe = torch.ones(1, dtype=torch.float32, device=chosen)
        (probe + probe).cpu()
    except (RuntimeError, AssertionError, ImportError) as error:
        problem = f"cannot use {chosen}: " + str(error).strip().partition("\n")[0]
        if asked:
            raise ValueError(problem) from error
        warnings.warn(f"running on the CPU, since torch {problem}", stacklevel=3)
        return torch.device("cpu")
    kernels_run_on(probe.device)  # so that any warning comes now
    return probe.device


def choose_precision(precision: str, device: torch.device) -> str:
    """float32 in place of a bfloat16 that `device` would have to emulate, many times slower."""
    check_choice("precision", precision, PRECISIONS)
    if precision == "bfloat16" and not has_bfloat16(device):
        warnings.warn(f"this {device.type} has no bfloat16 arithmetic; using float32", stacklevel=3)
        return "float32"
    return precision


def has_bfloat16(device: torch.device) -> bool:
    if device.type == "cpu":
        return torch.cpu._is_avx512_bf16_supported()
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    try:
        torch.ones(1, dtype=torch.bfloat16, device=device)
    except (RuntimeError, TypeError):
        return False
    return True


def has_int8(device: torch.device) -> bool:
    return device.type == "cpu" and has_int8_products()


def limit_for(device: torch.device, limits: Mapping[str, int]) -> int:
    """Every accelerator has the limit of "cuda"."""
    return limits["cpu" if device.type == "cpu" else "cuda"]


def is_out_of_memory(error: Exception) -> bool:
    """Torch has a class for its own allocator's failures, but not for cuBLAS's or Apple's."""
    named = re.search("out of memory|ALLOC_FAILED", str(error))
    return isinstance(error, torch.OutOfMemoryError) or bool(named)


def is_device_error(error: Exception) -> bool:
    """Whether the accelerator or one of its libraries has failed, whatever the data."""
    named = re.search(r"CUDA( driver)? error|CU[A-Z]+_STATUS|cuDNN|HIP error", str(error))
    return isinstance(error, torch.AcceleratorError) or is_out_of_memory(error) or bool(named)


def to_device(tensor: Tensor, device: torch.device) -> Tensor:
    """Copies to a GPU from pinned memory, while the host and the GPU's earlier work both go on."""
    if device.type != "cuda" or not tensor.is_cpu:
        return tensor.to(device)
    computing, copying = torch.cuda.current_stream(device), _copying_stream(device)
    with torch.cuda.stream(copying):
        sent = tensor.pin_memory().to(device, non_blocking=True)
    computing.wait_stream(copying)
    sent.record_stream(computing)
    return sent


@cache
def _copying_stream(device: torch.device) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)
