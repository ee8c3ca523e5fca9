"""What the build decides on machines other than this one."""

import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from build_support import toolchain
from build_support.toolchain import Driver, Plan

NVCC = Path("/cuda/bin/nvcc")
CUDA_12_4 = {50, 60, 70, 75, 80, 86, 87, 89, 90}
CUDA_13 = {75, 80, 86, 87, 89, 90, 100, 103, 110, 120, 121}
H100 = Driver(13, (90,))
DEMANDED, PORTABLE = {"AVOID_EXT_CUDA": "1"}, {"AVOID_EXT_PORTABLE": "1"}


def write_nvcc(home, release="13.0", *, compiles=True):
    path = home / "bin/nvcc"
    path.parent.mkdir(parents=True)
    path.write_text(
        f"#!/bin/sh\ncase $1 in\n--version) echo release {release};;\n"
        "--list-gpu-code) echo sm_75 sm_90;;\n"
        f"*) echo unsupported GNU version; exit {int(not compiles)};;\nesac\n"
    )
    path.chmod(0o755)
    return path


def write_package(folder, name, version):
    metadata = folder / f"{name.replace('-', '_')}-{version}.dist-info/METADATA"
    metadata.parent.mkdir(parents=True)
    metadata.write_text(f"Name: {name}\nVersion: {version}\n")


@pytest.mark.parametrize(
    ("environment", "nvcc", "driver", "plan"),
    [
        ({}, NVCC, None, Plan(nvcc=NVCC)),
        (DEMANDED, NVCC, H100, Plan(nvcc=NVCC)),
        ({}, None, H100, Plan(from_pypi=True)),
        ({}, None, Driver(13, (70, 86)), Plan(from_pypi=True)),
        (DEMANDED, None, None, Plan(from_pypi=True)),
        (DEMANDED, None, Driver(12, (70,)), Plan(from_pypi=True)),
    ],
)
def test_the_machines_nvcc_comes_before_pypis(environment, nvcc, driver, plan):
    assert toolchain.plan_cuda(environment, nvcc, driver) == plan


@pytest.mark.parametrize(
    ("environment", "nvcc", "driver", "reason"),
    [
        ({}, None, None, "no GPU"),
        (PORTABLE, None, Driver(13, ()), "no GPU"),
        ({}, None, Driver(13, (70,)), "the GPU is sm_70"),
        ({}, None, Driver(12, (90,)), "this one is for CUDA 12"),
        ({"AVOID_EXT_CUDA": "0"}, NVCC, H100, "AVOID_EXT_CUDA"),
    ],
)
def test_nothing_is_fetched_for_kernels_that_cannot_run(environment, nvcc, driver, reason):
    plan = toolchain.plan_cuda(environment, nvcc, driver)
    assert reason in plan.why_not
    assert toolchain.requirements(plan, has_torch=True) == []
    assert toolchain.requirements(plan, has_torch=False) == [toolchain.TORCH]


def test_a_torch_fetched_beside_nvcc_is_bounded():
    plan = Plan(from_pypi=True)
    assert toolchain.requirements(plan, has_torch=True) == [toolchain.PYPI_NVCC]
    assert toolchain.TORCH_BESIDE_PYPI_NVCC in toolchain.requirements(plan, has_torch=False)


def test_the_build_takes_the_same_torch_as_the_package():
    project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
    assert toolchain.TORCH in project["dependencies"]


def test_a_misspelt_switch_is_refused():
    with pytest.raises(SystemExit, match="AVOID_EXT_CUDA must be 1, 0 or auto, got 'ja'"):
        toolchain.plan_cuda({"AVOID_EXT_CUDA": "ja"}, None, None)


@pytest.mark.parametrize(
    ("environment", "known", "gpus", "architectures"),
    [
        ({}, CUDA_13, None, "75"),
        ({}, CUDA_12_4, (70,), "75"),
        ({}, CUDA_13, (90, 90), "90"),
        ({}, CUDA_13, (120, 61, 86), "86-real;120"),
        ({}, CUDA_12_4, (120,), "90"),
        (PORTABLE, CUDA_13, (86,), "75-real;80-real;86-real;89-real;90;100-real;120-real"),
        (PORTABLE, CUDA_12_4, None, "75-real;80-real;86-real;89-real;90"),
        ({**PORTABLE, "CUDAARCHS": "80;90"}, CUDA_13, (86,), "80;90"),
    ],
)
def test_architectures(environment, known, gpus, architectures):
    driver = gpus and Driver(13, gpus)
    assert toolchain.choose_architectures(environment, known, driver) == architectures


def test_where_nvcc_is_looked_for(tmp_path):
    old, usual = write_nvcc(tmp_path / "old", "11.5"), write_nvcc(tmp_path / "usual", "12.4")
    home, named = write_nvcc(tmp_path / "home"), write_nvcc(tmp_path / "named")

    def find(**environment):
        return toolchain.find_nvcc(environment, str(tmp_path / "usual"))

    assert find(PATH=str(old.parent)) == usual
    assert find(PATH=str(named.parent)) == named
    assert find(PATH=str(named.parent), CUDA_HOME=str(tmp_path / "home")) == home
    assert find(PATH="/none", CUDA_HOME=str(tmp_path / "home"), CUDACXX=str(named)) == named
    assert find(PATH=str(named.parent), AVOID_EXT_IGNORE_NVCC="1") is None


@pytest.mark.skipif(not shutil.which("gcc"), reason="gcc is not on the PATH")
@pytest.mark.parametrize(("error", "driver"), [(0, Driver(12, (86, 120))), (100, None)])
def test_the_driver_is_asked_for_its_gpus(tmp_path, error, driver):
    source = f"""
        int cuInit(unsigned flags) {{ return {error}; }}
        int cuDriverGetVersion(int* version) {{ *version = 12080; return 0; }}
        int cuDeviceGetCount(int* count) {{ *count = 2; return 0; }}
        int cuDeviceGet(int* device, int index) {{ *device = index; return 0; }}
        int cuDeviceGetAttribute(int* value, int name, int device) {{
          *value = (int[2][2]){{ {{8, 6}}, {{12, 0}} }}[device][name - 75];
          return 0;
        }}"""
    library = str(tmp_path / "driver.so")
    assert toolchain.find_driver(library) is None
    command = ["gcc", "-shared", "-fPIC", "-x", "c", "-", "-o", library]
    subprocess.run(command, input=source, text=True, check=True)
    assert toolchain.find_driver(library) == driver


@pytest.mark.parametrize(("version", "usable"), [("2.9.1", False), ("2.13.0+cpu", True)])
def test_a_torch_that_pip_hides_is_used_if_new_enough(tmp_path, monkeypatch, version, usable):
    write_package(tmp_path, "torch", version)
    (tmp_path / "torch/include/torch/csrc/stable").mkdir(parents=True)
    with monkeypatch.context() as patch:
        patch.setattr(sys, "path", [str(Path(tomllib.__file__).parents[1])])
        patch.setattr(toolchain.sysconfig, "get_path", lambda name: str(tmp_path))
        assert toolchain.find_torch() == (tmp_path / "torch" if usable else None)


class TestAGpuWithoutAToolkit:
    @pytest.fixture(autouse=True)
    def machine(self, tmp_path, monkeypatch):
        monkeypatch.setattr(toolchain, "find_driver", lambda: H100)
        monkeypatch.setattr(toolchain, "find_nvcc", lambda environment: None)
        write_package(tmp_path, "nvidia-cuda-nvcc", "13.0.88")
        monkeypatch.syspath_prepend(tmp_path)

    def test_builds_with_the_nvcc_from_pypi(self, tmp_path):
        assert {
            "CMAKE_CUDA_COMPILER": str(write_nvcc(tmp_path / "nvidia/cu13")),
            "CMAKE_CUDA_ARCHITECTURES": "90",
            "CMAKE_CUDA_FLAGS": f'-lineinfo -L"{tmp_path}/nvidia/cu13/lib"',
        } == toolchain.cuda_settings({"CUDAFLAGS": "-lineinfo"})

    def test_installs_without_kernels_if_that_nvcc_does_not_work(self, tmp_path, capsys):
        write_nvcc(tmp_path / "nvidia/cu13", compiles=False)
        assert toolchain.cuda_settings({}) == {}
        assert "unsupported GNU version" in capsys.readouterr().out
        with pytest.raises(SystemExit, match="unsupported GNU version"):
            toolchain.cuda_settings(DEMANDED)

    def test_says_what_to_install_if_pip_fetched_nothing(self, monkeypatch):
        monkeypatch.setattr(toolchain, "find_pypi_nvcc", lambda: None)
        assert toolchain.cuda_settings({}) == {}
        with pytest.raises(SystemExit, match="first install 'cuda-toolkit"):
            toolchain.cuda_settings(DEMANDED)
