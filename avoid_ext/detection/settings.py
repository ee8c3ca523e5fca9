"""The options of `Detector`, checked."""

import numbers
import os
from collections.abc import Iterable
from dataclasses import dataclass

import torch
from torch import nn

from ..evidence.choice import check_names
from ..runtime.files import StrPath
from ..runtime.options import PAPER_METHODS, check_compressor, check_method

Names = str | Iterable[str] | None


def as_names(names: Names) -> tuple[str, ...] | None:
    if names is None:
        return None
    return (names,) if isinstance(names, str) else tuple(names)


@dataclass(frozen=True)
class Settings:
    """`Detector` describes them."""

    size: int | tuple[int, int] | None
    seed: int
    device: torch.device
    precision: str
    n_id: int | None
    compressor: str
    vae: nn.Module | None
    backbone: StrPath | None
    deduplicate: bool
    evidence: tuple[str, ...] | None
    methods: tuple[str, ...] | None

    def __post_init__(self) -> None:
        seed, n_id, vae, backbone = self.seed, self.n_id, self.vae, self.backbone
        if not isinstance(seed, numbers.Integral) or not 0 <= seed < 2**32:
            raise ValueError(f"seed must be a whole number from 0 to 2**32 - 1, got {seed!r}")
        if n_id is not None and not isinstance(n_id, numbers.Integral):
            raise ValueError(f"n_id must be a whole number, got {n_id!r}")
        check_compressor(self.compressor, n_id)
        if vae is not None and not isinstance(vae, nn.Module):
            raise TypeError(f"vae must be an instance of nn.Module, got {vae!r}")
        if backbone is not None and not (isinstance(backbone, str | os.PathLike) and backbone):
            raise TypeError(f"backbone must be a Hugging Face name or a folder, got {backbone!r}")
        if self.evidence is not None:
            check_names(self.evidence)
        for method in self.methods or ():
            check_method(method)
        # NumPy's numbers would not go into the model file's JSON.
        object.__setattr__(self, "seed", int(seed))
        object.__setattr__(self, "n_id", None if n_id is None else int(n_id))
        object.__setattr__(self, "deduplicate", bool(self.deduplicate))

    @property
    def paper_methods(self) -> tuple[str, ...]:
        return tuple(x for x in PAPER_METHODS if self.methods is None or x in self.methods)
