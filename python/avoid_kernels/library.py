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

if cuda_architectures and torch.version.cuda:
    # The kernels ask libtorch_cuda for the current stream, and torch loads it privately.
    ctypes.CDLL(str(Path(torch.__file__).parent / "lib/libtorch_cuda.so"), ctypes.RTLD_GLOBAL)
    torch.ops.load_library(str(Path(_native.__file__).with_name("libavoid_cuda.so")))


def why_no_cuda() -> str | None:
    """What keeps the CUDA kernels from being used here, or None if nothing does."""
    if not cuda_architectures:
        return "avoid_ext was built without CUDA; reinstall it with nvcc on the PATH"
    if not torch.version.cuda:
        return f"torch {torch.__version__} was built without CUDA"
    if not torch.cuda.is_available():
        return "torch finds no GPU"
    return None
