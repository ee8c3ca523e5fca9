"""Chooses where and how precisely to run, and refuses a GPU whose kernels give wrong answers."""

import warnings
from functools import cache

import torch
from torch import Tensor

from avoid_kernels import library
from avoid_kernels.self_check import check_kernels

from .options import PRECISIONS, check_choice

Device = str | torch.device | None


def choose_device(device: Device) -> torch.device:
    """The GPU if there is one and the kernels were built for CUDA, unless `device` says."""
    obstacle = None if str(device) == "cpu" else library.why_no_cuda()
    try:
        chosen = torch.device(("cpu" if obstacle else "cuda") if device is None else device)
    except RuntimeError as error:
        raise ValueError(f"device must be cpu, cuda or cuda:N, got {device!r}") from error
    if chosen.type == "cpu":
        return chosen
    if chosen.type != "cuda":
        raise ValueError(f"the kernels run on cpu and cuda, not on {chosen.type}")
    if obstacle:
        raise ValueError(f"cannot use {chosen}: {obstacle}")
    index = torch.cuda.current_device() if chosen.index is None else chosen.index
    if index >= torch.cuda.device_count():
        raise ValueError(f"cannot use {chosen}: torch finds {torch.cuda.device_count()} GPUs")
    return _verified(torch.device("cuda", index))


def choose_precision(precision: str, device: torch.device) -> str:
    """float32 in place of a bfloat16 that `device` would have to emulate, many times slower."""
    check_choice("precision", precision, PRECISIONS)
    if precision == "bfloat16" and not has_bfloat16(device):
        warnings.warn(f"this {device.type} has no bfloat16 arithmetic; using float32", stacklevel=3)
        return "float32"
    return precision


def has_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    return torch.cpu._is_avx512_bf16_supported()


def has_int8(device: torch.device) -> bool:
    """Whether torch gives int8 products to oneDNN there. Elsewhere it has a plain loop."""
    return device.type == "cpu" and torch.backends.mkldnn.enabled and torch.cpu._is_vnni_supported()


def to_device(tensor: Tensor, device: torch.device) -> Tensor:
    """Copies to a GPU from pinned memory, while the host and the GPU's earlier work both go on."""
    if device.type != "cuda":
        return tensor
    computing, copying = torch.cuda.current_stream(device), _copying_stream(device)
    with torch.cuda.stream(copying):
        sent = tensor.pin_memory().to(device, non_blocking=True)
    computing.wait_stream(copying)
    sent.record_stream(computing)
    return sent


@cache
def _copying_stream(device: torch.device) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)


@cache
def _verified(device: torch.device) -> torch.device:
    wrong = [name for name, agrees in check_kernels(device).items() if not agrees]
    if wrong:
        raise ValueError(
            f"on {device}, {' and '.join(wrong)} disagree with the CPU; use device='cpu', "
            "and report the output of `python -m avoid_ext.info`"
        )
    return device
