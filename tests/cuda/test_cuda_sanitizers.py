"""Repeats the emulator's tests in a process that has a sanitizer's runtime loaded."""

import os
import sys
from pathlib import Path

import pytest
from emulator_build import LIBRARY_VARIABLE, SOURCES, build, run

HERE = Path(__file__).parent


def runtime_library(name):
    path = Path(run("g++", f"-print-file-name={name}").strip())
    if not path.is_file():
        pytest.skip(f"g++ has no {name}")
    return path


# The undefined-behaviour checks catch what a GPU would not forgive: a misaligned float4, an index
# that overflows, or one that leaves its array but not the block's shared memory.
@pytest.mark.parametrize(
    ("checks", "runtime"), [("address,undefined", "libasan.so"), ("thread", "libtsan.so")]
)
@pytest.mark.usefixtures("compiler")
def test_no_sanitizer_report(tmp_path, checks, runtime):
    environment = {
        **os.environ,
        # The runtime looks up C++'s `throw` as it starts, and Python alone does not have it.
        "LD_PRELOAD": f"{runtime_library(runtime)} {runtime_library('libstdc++.so')}",
        LIBRARY_VARIABLE: str(build(tmp_path, f"-fsanitize={checks}", "-fno-sanitize-recover=all")),
        "ASAN_OPTIONS": "detect_leaks=0:detect_stack_use_after_return=0",
        "TSAN_OPTIONS": "halt_on_error=1",
        "OMP_NUM_THREADS": "1",  # ThreadSanitizer cannot see OpenMP's barriers
    }
    run(
        *(sys.executable, "-m", "pytest", "-qx", "--capture=no", "-p", "no:cacheprovider"),
        f"--confcutdir={HERE}",
        *sorted({HERE / f"test_cuda_{source.parent.name}.py" for source in SOURCES}),
        env=environment,
    )
