"""Compiles the CUDA sources against the CPU emulator, and calls the ops that they register."""

import os
import subprocess
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

import torch

CSRC = Path(__file__).parents[2] / "csrc"
EMULATOR = Path(__file__).with_name("emulator")
TORCH = Path(torch.__file__).parent
SOURCES = sorted(CSRC.glob("*/*_cuda.cu"))
FLAGS = [
    *("-std=c++20", f"-I{CSRC}", "-isystem", TORCH / "include"),
    *("-DUSE_CUDA", "-DTORCH_TARGET_VERSION=0x020a000000000000"),
]
# Names a library that is already built, for the test runs under a sanitizer.
LIBRARY_VARIABLE = "AVOID_EMULATOR_LIBRARY"


def run(*command, **options):
    """Returns all that the command prints, and fails with the same if the command does."""
    done = subprocess.run(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **options
    )
    assert done.returncode == 0, done.stdout
    return done.stdout


def run_each(function, items):
    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        return list(pool.map(function, items))


def build(folder, *sanitizer_flags):
    """The ops take the namespace `avoid_emulator`, so that they load beside a real CUDA build."""

    def compile_one(source):
        target = folder / f"{source.stem}.o"
        run(
            *("g++", *FLAGS, f"-I{EMULATOR}", "-Davoid_ext=avoid_emulator", "-fPIC"),
            *("-O1", "-g1", "-fno-strict-aliasing", "-fvisibility=hidden"),
            *(sanitizer_flags if source in SOURCES else ()),
            *("-x", "c++", "-c", source, "-o", target),
        )
        return target

    objects = run_each(compile_one, [*SOURCES, EMULATOR / "cuda_runtime.cpp"])
    library = folder / "emulator.so"
    run(
        *("g++", "-shared", *sanitizer_flags, *objects, "-o", library),
        *("-Wl,-Bsymbolic-functions", f"-L{TORCH / 'lib'}", "-ltorch_cpu"),
    )
    return library


class Emulator:
    """The ops of `torch.ops.avoid_ext`, sent to their CUDA kernels whatever the tensors' device."""

    def __init__(self, library):
        torch.ops.load_library(os.fspath(library))

    def __getattr__(self, name):
        op, cuda = _define(name), torch.DispatchKeySet(torch.DispatchKey.CUDA)
        return lambda *arguments: op.redispatch(cuda, *arguments)


@cache
def _define(name):
    schema = str(getattr(torch.ops.avoid_ext, name).default._schema)
    torch.library.define(f"avoid_emulator::{name}", schema[schema.index("(") :])
    return getattr(torch.ops.avoid_emulator, name).default
