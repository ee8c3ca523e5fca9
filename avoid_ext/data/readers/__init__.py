"""A reader for each family of file formats, each through the library that knows it."""

from importlib import import_module
from typing import Any


def optional(module: str, extra: str, what: str) -> Any:
    try:
        return import_module(module)
    except ImportError as error:
        raise ValueError(f'{what} needs an extra: pip install ".[{extra}]"') from error
