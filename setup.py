"""Drives CMake and ninja. The package's metadata is in pyproject.toml."""

import os
import runpy
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import pybind11
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

ROOT = Path(__file__).resolve().parent


class CMakeBuild(build_ext):
    def run(self) -> None:
        toolchain = runpy.run_path(str(ROOT / "build_support/toolchain.py"))
        if not (torch := toolchain["find_torch"]()):
            raise SystemExit(f"without build isolation, first install '{toolchain['TORCH']}'")
        source_hash = runpy.run_path(str(ROOT / "python/avoid_kernels/sources.py"))["source_hash"]
        package = Path(self.get_ext_fullpath(self.extensions[0].name)).resolve().parent
        (package / "libavoid_cuda.so").unlink(missing_ok=True)  # this build may be without it
        settings = {
            "CMAKE_BUILD_TYPE": "Release",
            "Python_EXECUTABLE": sys.executable,
            "pybind11_DIR": pybind11.get_cmake_dir(),
            "SOURCE_HASH": source_hash(ROOT / "csrc"),
            "TORCH_ROOT": torch,
            **toolchain["cuda_settings"](os.environ),
        }
        definitions = [f"-D{name}={value}" for name, value in settings.items()]
        # CMake caches the paths of pip's build environment, which lasts for one build.
        with TemporaryDirectory() as build:
            subprocess.run(["cmake", "-S", ROOT, "-B", build, "-GNinja", *definitions], check=True)
            subprocess.run(["cmake", "--build", build], check=True)
            subprocess.run(["cmake", "--install", build, "--prefix", package], check=True)


setup(ext_modules=[Extension("avoid_kernels._native", [])], cmdclass={"build_ext": CMakeBuild})
