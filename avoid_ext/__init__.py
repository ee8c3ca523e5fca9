"""Given only normal images, flags images that are not like them."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from . import models, ops, scorers
    from .detector import Detector

__all__ = ["Detector", "models", "ops", "scorers"]


def __getattr__(name: str) -> Any:
    """Imports torch on first use, so that a command's --help does not wait for it."""
    if name == "Detector":
        return import_module(".detector", __name__).Detector
    if name in __all__:
        return import_module(f".{name}", __name__)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
