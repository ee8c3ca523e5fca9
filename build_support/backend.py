"""setuptools' build backend, which also asks for torch and nvcc where the machine lacks them."""

import os

from setuptools import build_meta
from setuptools.build_meta import *  # noqa: F403

from . import toolchain


def get_requires_for_build_wheel(config_settings=None):
    return [*build_meta.get_requires_for_build_wheel(config_settings), *_missing()]


def get_requires_for_build_editable(config_settings=None):
    return [*build_meta.get_requires_for_build_editable(config_settings), *_missing()]


def _missing() -> list[str]:
    plan = toolchain.plan_cuda(os.environ, toolchain.find_nvcc(os.environ), toolchain.find_driver())
    return toolchain.requirements(plan, has_torch=toolchain.find_torch() is not None)
