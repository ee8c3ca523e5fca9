"""Loads the compiled kernels into torch, and says what was built."""

import ctypes
from pathlib import Path

import torch  # loads libtorch, which the binaries link against

from . import _native

source_hash = _native.source_hash
cuda_architectures = tuple(_native.cuda_architectures.split())
instruction_sets = _native.instruction_sets
instruction_set = _native.instruction_set
use_instruction_set = _native.use_instruction_set
has_paired_products = _native.has_paired_products
exchange_threads, pool_threads = _native.exchange_threads, _native.pool_threads
call_each = _native.call_each

REBUILD = "AVOID_EXT_CUDA=1 pip install ."


def _load_cuda() -> str | None:
    """Returns what went wrong, if anything."""
    if not torch.version.cuda:
        return f"torch {torch.__version__} was built without CUDA"
    if not cuda_architectures:
        return f"avoid_ext was built without CUDA; `{REBUILD}` builds it with, and needs no nvcc"
    try:
        # The kernels ask libtorch_cuda for the current stream, and torch loads it privately.
        ctypes.CDLL(str(Path(torch.__file__).parent / "lib/libtorch_cuda.so"), ctypes.RTLD_GLOBAL)
        torch.ops.load_library(str(Path(_native.__file__).with_name("libavoid_cuda.so")))
    except OSError as error:
        return f"the CUDA library does not load ({error.__cause__ or error}); try `{REBUILD}`"
    return None


_cuda_obstacle = _load_cuda()


def why_not_built_for(device: torch.device) -> str | None:
    """None if kernels for that type of device are loaded."""
    others = f"there are kernels for cpu and cuda, and none for {device.type}"
    return {"cpu": None, "cuda": _cuda_obstacle}.get(device.type, others)


def why_no_cuda() -> str | None:
    """What keeps the CUDA kernels from being tried here, or None if nothing does."""
    return _cuda_obstacle or (None if torch.cuda.is_available() else "torch finds no GPU")
