"""What happens where a device, its kernels or its arithmetic fail."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from avoid_ext import Detector, ops
from avoid_ext.calibration.conformal import without_failures
from avoid_ext.cli import benchmark
from avoid_ext.formats import model_file as files
from avoid_ext.scorers.base import LARGEST
from avoid_kernels import dispatch, has_kernel, library, self_check

CPU, GPU = torch.device("cpu"), torch.device("cuda", 0)


def failing(error):
    def fail(*_, **__):
        raise error

    return fail


def test_placement_on_an_emulated_accelerator():
    command = [sys.executable, "-m", "pytest", "--noconftest", "-q", "--tb=short"]
    done = subprocess.run(
        [*command, Path(__file__).with_name("placement.py")], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.fixture
def unchecked(monkeypatch):
    """A GPU that has not been checked yet, whose check then runs on the CPU."""
    faults = self_check.kernel_faults
    monkeypatch.setattr(dispatch, "_obstacles", {})
    monkeypatch.setattr(library, "_cuda_obstacle", None)
    monkeypatch.setattr(self_check, "kernel_faults", lambda device: faults(CPU))


@pytest.mark.filterwarnings("error")
def test_sound_kernels_are_used_in_silence(unchecked):
    assert dispatch.kernels_run_on(GPU)


@pytest.mark.parametrize(
    ("kernel", "reason"),
    [
        (failing(RuntimeError("CUDA driver version is insufficient\nmore")), "driver version"),
        (failing(RuntimeError("no kernel image is available")), "no kernel image.*pip install"),
        (lambda images: ops.singular_values(images) + 9, "singular_values disagrees"),
        (lambda images: ops.singular_values(images) * torch.nan, "singular_values disagrees"),
    ],
)
def test_faulty_kernels_are_left_with_one_warning(unchecked, monkeypatch, kernel, reason):
    monkeypatch.setattr(self_check, "singular_values", kernel)
    with pytest.warns(UserWarning, match=f"{reason}.*slower") as seen:
        assert not any(dispatch.kernels_run_on(GPU) for _ in range(3))
    assert len(seen) == 1


def test_a_build_without_cuda_names_the_remedy(unchecked, monkeypatch):
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    monkeypatch.setattr(library, "cuda_architectures", ())
    monkeypatch.setattr(library, "_cuda_obstacle", library._load_cuda())
    assert "AVOID_EXT_CUDA=1 pip install ." in library.why_no_cuda()
    with pytest.warns(UserWarning, match="needs no nvcc"):
        assert not dispatch.kernels_run_on(GPU)


def test_a_cuda_library_that_does_not_load_is_no_error(monkeypatch):
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    monkeypatch.setattr(library, "cuda_architectures", ("90",))
    monkeypatch.setattr(library.ctypes, "CDLL", failing(OSError("undefined symbol")))
    assert "undefined symbol" in library._load_cuda()


def test_a_gpu_that_torch_cannot_use_gives_the_cpu(monkeypatch):
    missing = torch.device("cuda", 99)
    monkeypatch.setattr(torch.accelerator, "current_accelerator", lambda **_: missing)
    with pytest.warns(UserWarning, match="running on the CPU, since torch cannot use cuda:99"):
        assert Detector().device == CPU


def test_the_self_check_ignores_the_caller_s_defaults():
    torch.set_default_dtype(torch.float64)
    try:
        with torch.device("meta"), torch.inference_mode(), dispatch.references_only():
            checks = self_check.check_kernels(CPU)
    finally:
        torch.set_default_dtype(torch.float32)
    assert all(checks.values())


def test_the_choice_of_a_kernel_is_traced_on_any_device():
    choose = torch.compile(lambda x: x + has_kernel(x), backend="eager", fullgraph=True)
    assert choose(torch.zeros(1, device="meta")).is_meta
    assert choose(torch.zeros(1)) == 1


@pytest.mark.parametrize(
    "error",
    [
        torch.AcceleratorError("an illegal memory access"),
        RuntimeError("CUDA error: CUBLAS_STATUS_NOT_INITIALIZED"),
        RuntimeError("MPS backend out of memory"),
    ],
)
def test_a_device_s_error_is_no_damaged_file(model_file, monkeypatch, error):
    monkeypatch.setattr(files, "_assemble", failing(error))
    with pytest.raises(type(error)):
        Detector.load(model_file, device="cpu")


@pytest.mark.parametrize("failure", [np.nan, -LARGEST, LARGEST])
def test_a_failed_score_never_calibrates(failure):
    scores = np.arange(200, dtype=np.float32)
    scores[0] = failure
    with pytest.warns(UserWarning, match="1 of 200"):
        assert np.array_equal(without_failures("joint", scores), scores[1:])
    with pytest.raises(ValueError, match="no threshold can be set"):
        without_failures("joint", scores[:50])


def test_the_benchmark_is_a_table_of_checks(monkeypatch):
    monkeypatch.setattr(benchmark, "BATCH", {"cpu": 4})
    monkeypatch.setattr(benchmark, "SECONDS", 0)
    rows = [row.split(" | ") for row in benchmark.benchmark(CPU).splitlines()[4:]]
    assert len(rows) == len(self_check.cases(CPU)) + 4
    assert all(len(row) == 5 and row[1].startswith("ok") for row in rows)
