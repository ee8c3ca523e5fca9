"""Given only normal images, flags images that are not like them."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from . import models, ops, scorers
    from .audit import audit
    from .data.tolerance import Tolerance
    from .detector import Detector

__all__ = ["Detector", "Tolerance", "audit", "models", "ops", "scorers"]
_HOMES = {"Detector": ".detector", "Tolerance": ".data.tolerance"}


def __getattr__(name: str) -> Any:
    """Imports torch on first use, so that a command's --help does not wait for it."""
    if name in _HOMES:
        return getattr(import_module(_HOMES[name], __name__), name)
    if name in __all__:
        return import_module(f".{name}", __name__)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
