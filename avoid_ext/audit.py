"""`avoid_ext.audit(images)`, and the entry point of `python -m avoid_ext.audit`.

One name has to serve both, whichever was imported first, so this module is itself callable.
"""

from __future__ import annotations

import sys
from types import ModuleType
from typing import TYPE_CHECKING

from .runtime.options import AUTO

if TYPE_CHECKING:
    from .auditing.run import Audit
    from .data import Images
    from .runtime.devices import Device
    from .runtime.files import StrPath


def audit(
    images: Images,
    *,
    backbone: StrPath | None = AUTO,
    resolution: int | str = AUTO,
    channel_order: str = "rgb",
    frame_step: int = 1,
    seed: int = 0,
    device: Device = None,
    precision: str = "auto",
) -> Audit:
    """Finds the outliers, duplicates and unreadable files among images with up to 15% of junk.

    Each image is scored by models that have seen neither it nor its copies. No file is changed.
    The options are those of `Detector`.
    """
    from .auditing.run import run_audit
    from .detector import Detector

    detector = Detector(
        backbone=backbone,
        resolution=resolution,
        channel_order=channel_order,
        frame_step=frame_step,
        seed=seed,
        device=device,
        precision=precision,
    )
    with detector._shielded():
        return run_audit(detector._input(images), detector._settings())


class _Callable(ModuleType):
    __call__ = staticmethod(audit)


if __name__ == "__main__":
    from .cli.main import run

    run("audit")
sys.modules[__name__].__class__ = _Callable
