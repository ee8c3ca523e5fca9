"""Decides whether to build the CUDA kernels, with which nvcc, and for which GPUs.

| Variable                | Effect                                                              |
|-------------------------|---------------------------------------------------------------------|
| AVOID_EXT_CUDA          | 1 demands the kernels, 0 leaves them out, and auto is the default   |
| AVOID_EXT_PORTABLE=1    | compiles for every supported architecture, for a wheel to hand out  |
| AVOID_EXT_IGNORE_NVCC=1 | behaves as if the machine had no nvcc                               |
| CUDAARCHS               | names the architectures, whatever else is set                       |
| CUDACXX, CUDA_HOME      | say where the machine's nvcc is                                     |

Architectures are numbers as in sm_86, and CUDA versions are their major number.
"""

import ctypes
import platform
import re
import shutil
import subprocess
import sys
import sysconfig
from collections.abc import Mapping
from dataclasses import dataclass
from importlib.metadata import distributions
from pathlib import Path
from tempfile import TemporaryDirectory

OLDEST_TORCH = (2, 10)  # the first with the stable ABI that the ops use
OLDEST_NVCC = 12  # the first with C++20
PORTABLE_ARCHITECTURES = (75, 80, 86, 89, 90, 100, 120)
OLDEST_ARCHITECTURE = PORTABLE_ARCHITECTURES[0]
# A driver compiles PTX only for that architecture and later ones, so the newest would miss sm_110.
PORTABLE_PTX = 90

# NVIDIA's metapackage pins the compiler's five parts together. torch pins it too, so a torch that
# is fetched beside it must be a release that agrees.
PYPI_CUDA = 13
PYPI_NVCC = "cuda-toolkit[nvcc,cudart,cccl,crt,nvvm]==13.0.3"
TORCH = "torch>={}.{}".format(*OLDEST_TORCH)
TORCH_BESIDE_PYPI_NVCC = f"{TORCH},<2.15"

Environment = Mapping[str, str]


@dataclass(frozen=True)
class Driver:
    cuda: int
    architectures: tuple[int, ...]


@dataclass(frozen=True)
class Plan:
    """The machine's `nvcc`, or one `from_pypi`, or else `why_not`."""

    nvcc: Path | None = None
    from_pypi: bool = False
    why_not: str | None = None


def switch(environment: Environment, name: str) -> bool | None:
    """True or False as the variable says, and None if it leaves the choice open."""
    value = environment.get(name, "").lower()
    if value in ("", "auto"):
        return None
    if value in ("1", "on", "true", "yes"):
        return True
    if value in ("0", "off", "false", "no"):
        return False
    raise SystemExit(f"{name} must be 1, 0 or auto, got {environment[name]!r}")


def plan_cuda(environment: Environment, nvcc: Path | None, driver: Driver | None) -> Plan:
    demanded = switch(environment, "AVOID_EXT_CUDA")
    if demanded is False:
        return Plan(why_not="AVOID_EXT_CUDA is 0")
    if nvcc:
        return Plan(nvcc=nvcc)
    if demanded:
        return Plan(from_pypi=True)
    if not driver or not driver.architectures:
        return Plan(why_not="there is no GPU and no nvcc")
    if (newest := max(driver.architectures)) < OLDEST_ARCHITECTURE:
        return Plan(why_not=f"they need sm_{OLDEST_ARCHITECTURE}, and the GPU is sm_{newest}")
    if driver.cuda < PYPI_CUDA:
        return Plan(
            why_not=f"the nvcc on PyPI needs a driver for CUDA {PYPI_CUDA}, and this one is for "
            f"CUDA {driver.cuda}; update the driver, or install nvcc {OLDEST_NVCC}"
        )
    if sys.platform != "linux" or platform.machine() not in ("x86_64", "aarch64"):
        return Plan(why_not="PyPI has no nvcc for this platform")
    return Plan(from_pypi=True)


def requirements(plan: Plan, *, has_torch: bool) -> list[str]:
    """What the build environment needs beyond pyproject.toml's list."""
    if plan.from_pypi:
        return [PYPI_NVCC] if has_torch else [PYPI_NVCC, TORCH_BESIDE_PYPI_NVCC]
    return [] if has_torch else [TORCH]


def choose_architectures(environment: Environment, known: set[int], driver: Driver | None) -> str:
    """In CMake's words: "86-real" is machine code, and "86" is machine code and PTX."""
    if named := environment.get("CUDAARCHS"):
        return named
    if switch(environment, "AVOID_EXT_PORTABLE"):
        chosen, ptx = known.intersection(PORTABLE_ARCHITECTURES), PORTABLE_PTX
    else:
        gpus = [
            gpu for gpu in (driver.architectures if driver else ()) if gpu >= OLDEST_ARCHITECTURE
        ]
        # A GPU that is newer than nvcc gets the nearest architecture, and runs its PTX.
        chosen = {max(each for each in known if each <= gpu) for gpu in gpus}
        chosen = chosen or {min(each for each in known if each >= OLDEST_ARCHITECTURE)}
        ptx = max(chosen)
    return ";".join(f"{each}" if each == ptx else f"{each}-real" for each in sorted(chosen))


def find_driver(library: str = "libcuda.so.1") -> Driver | None:
    """Asks the driver itself, since a container may have it without nvidia-smi."""
    try:
        cuda = ctypes.CDLL(library)
    except OSError:
        return None

    def ask(function, *arguments) -> int:
        answer = ctypes.c_int()
        return 0 if function(ctypes.byref(answer), *arguments) else answer.value

    if cuda.cuInit(0):
        return None
    major, minor = 75, 76  # CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_*
    devices = [ask(cuda.cuDeviceGet, index) for index in range(ask(cuda.cuDeviceGetCount))]
    attribute = cuda.cuDeviceGetAttribute
    architectures = [10 * ask(attribute, major, at) + ask(attribute, minor, at) for at in devices]
    return Driver(ask(cuda.cuDriverGetVersion) // 1000, tuple(architectures))


def find_nvcc(environment: Environment, usual_home: str = "/usr/local/cuda") -> Path | None:
    """The machine's own nvcc, passing over any that is too old."""
    if switch(environment, "AVOID_EXT_IGNORE_NVCC"):
        return None
    homes = [environment.get("CUDA_HOME"), environment.get("CUDA_PATH")]
    names = [environment.get("CUDACXX"), *(f"{home}/bin/nvcc" for home in homes if home)]
    for name in filter(None, [*names, "nvcc", f"{usual_home}/bin/nvcc"]):
        if path := shutil.which(name, path=environment.get("PATH", "")):
            release = re.search(r"release (\d+)", _run(path, "--version").stdout)
            # One that cannot give its version is kept, so that the build shows what is wrong.
            if not release or int(release[1]) >= OLDEST_NVCC:
                return Path(path)
    return None


def find_pypi_nvcc() -> Path | None:
    for package in distributions(name="nvidia-cuda-nvcc"):
        if (path := Path(package.locate_file(f"nvidia/cu{PYPI_CUDA}/bin/nvcc"))).is_file():
            return path
    return None


def find_torch() -> Path | None:
    """The build environment's torch, or else that of the environment being installed into.

    The build needs only headers and one library's name, which the stable ABI keeps the same. pip
    hides the second torch, and fetching another would bring several GB of CUDA libraries with it.
    """
    for package in distributions(name="torch", path=[*sys.path, sysconfig.get_path("platlib")]):
        root = Path(package.locate_file("torch"))
        release = tuple(map(int, re.findall(r"\d+", package.version)[:2]))
        if release >= OLDEST_TORCH and (root / "include/torch/csrc/stable").is_dir():
            return root
    return None


def cuda_settings(environment: Environment) -> dict[str, str]:
    """CMake's variables for the CUDA kernels, or none if they are left out. Prints which."""
    driver = find_driver()
    plan = plan_cuda(environment, find_nvcc(environment), driver)
    nvcc, why_not, flags = plan.nvcc, plan.why_not, environment.get("CUDAFLAGS", "")
    if plan.from_pypi and (nvcc := find_pypi_nvcc()):
        flags += f' -L"{nvcc.parents[1] / "lib"}"'  # nvcc looks in lib64, which the wheels lack
        why_not = _why_unusable(nvcc, environment)
    elif plan.from_pypi:
        why_not = f"there is no nvcc; without build isolation, first install '{PYPI_NVCC}'"
    if why_not:
        if switch(environment, "AVOID_EXT_CUDA"):
            raise SystemExit(f"AVOID_EXT_CUDA demands the CUDA kernels, but {why_not}")
        print(f"Building without the CUDA kernels: {why_not}", flush=True)
        return {}

    listing = _run(nvcc, "--list-gpu-code")
    known = {int(number) for number in re.findall(r"sm_(\d+)", listing.stdout)}
    if not known:
        raise SystemExit(
            f"{nvcc} does not work. Set AVOID_EXT_IGNORE_NVCC=1 to pass over it, or "
            f"AVOID_EXT_CUDA=0 to leave the CUDA kernels out.\n{listing.stdout}"
        )
    architectures = choose_architectures(environment, known, driver)
    print(f"Building the CUDA kernels for {architectures} with {nvcc}", flush=True)
    return {
        "CMAKE_CUDA_COMPILER": str(nvcc),
        "CMAKE_CUDA_ARCHITECTURES": architectures,
        "CMAKE_CUDA_FLAGS": flags.strip(),
    }


def _why_unusable(nvcc: Path, environment: Environment) -> str | None:
    """An nvcc that the user did not choose may refuse their C++ compiler or C library."""
    host = ["-ccbin", environment["CUDAHOSTCXX"]] if environment.get("CUDAHOSTCXX") else []
    with TemporaryDirectory() as folder:
        source = Path(folder, "probe.cu")
        source.write_text("#include <cmath>\n__global__ void probe() {}\n")
        flags = environment.get("CUDAFLAGS", "").split()
        done = _run(nvcc, *host, *flags, "-std=c++20", "-ptx", source, "-o", f"{source}.ptx")
    return f"the nvcc from PyPI does not work here:\n{done.stdout}" if done.returncode else None


def _run(*command) -> subprocess.CompletedProcess[str]:
    return subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
