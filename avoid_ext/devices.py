"""Chooses where to run, and refuses a GPU on which the kernels give wrong answers."""

from functools import cache

import torch

from avoid_kernels import library
from avoid_kernels.self_check import check_kernels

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


@cache
def _verified(device: torch.device) -> torch.device:
    wrong = [name for name, agrees in check_kernels(device).items() if not agrees]
    if wrong:
        raise RuntimeError(
            f"on {device}, {' and '.join(wrong)} disagree with the CPU; use device='cpu', "
            "and report the output of `python -m avoid_ext.info`"
        )
    return device
