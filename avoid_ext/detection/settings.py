"""The options of `Detector`, checked."""

import numbers
import os
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

from ..data import Input
from ..data.tolerance import NO_TOLERANCE, ToleranceOption, as_tolerance
from ..evidence.choice import check_names
from ..models import VAE, private_copy
from ..runtime.files import StrPath
from ..runtime.options import (
    AUTO,
    LIKELIHOODS,
    PAPER_METHODS,
    PRIOR_TARGETS,
    check_choice,
    check_compressor,
    check_method,
)
from ..scorers import Complexity, FileComplexity
from .model import Model

Names = str | Iterable[str] | None
RESOLUTIONS = range(32, 8193)
AUTOMATIC = {"size": None, "evidence": None, "methods": None, "backbone": AUTO, "tolerance": AUTO}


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
    resolution: int | str
    tolerance: ToleranceOption
    region: Any
    channel_order: str
    frame_step: int
    likelihood: str
    prior_target: str

    def __post_init__(self) -> None:
        seed, n_id, vae, backbone = self.seed, self.n_id, self.vae, self.backbone
        if not isinstance(seed, numbers.Integral) or not 0 <= seed < 2**32:
            raise ValueError(f"seed must be a whole number from 0 to 2**32 - 1, got {seed!r}")
        if n_id is not None and not isinstance(n_id, numbers.Integral):
            raise ValueError(f"n_id must be a whole number, got {n_id!r}")
        check_compressor(self.compressor, n_id)
        if vae is not None and not isinstance(vae, nn.Module):
            raise TypeError(f"vae must be an instance of nn.Module, got {vae!r}")
        check_choice("likelihood", self.likelihood, LIKELIHOODS)
        check_choice("prior_target", self.prior_target, PRIOR_TARGETS)
        own = vae.architecture.likelihood if isinstance(vae, VAE) else None
        if vae is not None and self.likelihood not in (LIKELIHOODS[0], own):
            raise ValueError(
                f"likelihood={self.likelihood!r} is for the detector's own VAE, and the one given "
                "as vae= has another; build it with Architecture(likelihood=)"
            )
        if backbone is not None and not (isinstance(backbone, str | os.PathLike) and backbone):
            raise TypeError(f"backbone must be a Hugging Face name or a folder, got {backbone!r}")
        if self.evidence is not None:
            check_names(self.evidence)
        for method in self.methods or ():
            check_method(method)
        as_tolerance(self.tolerance)
        Input(None, self.channel_order, self.frame_step)
        if self.resolution not in (AUTO, "native") and self.resolution not in RESOLUTIONS:
            raise ValueError(
                f"resolution must be 'auto', 'native' or a side from {RESOLUTIONS[0]} to "
                f"{RESOLUTIONS[-1]} pixels, got {self.resolution!r}"
            )
        # NumPy's numbers would not go into the model file's JSON.
        if not isinstance(self.resolution, str):
            object.__setattr__(self, "resolution", int(self.resolution))
        object.__setattr__(self, "seed", int(seed))
        object.__setattr__(self, "n_id", None if n_id is None else int(n_id))
        object.__setattr__(self, "deduplicate", bool(self.deduplicate))

    def refuse_camera_options(self) -> None:
        """For a fit in which they would have no effect."""
        widened = self.tolerance != AUTO and as_tolerance(self.tolerance) != NO_TOLERANCE
        if widened or self.resolution != AUTO:
            raise ValueError(
                f"{'tolerance' if widened else 'resolution'} is for the evidence of camera images, "
                "whose median long side is above 64 pixels; this fit works on thumbnails"
            )

    @property
    def vae_precision(self) -> str:
        """int8 is for a backbone alone."""
        return "bfloat16" if self.precision == "bfloat16" else "float32"

    @property
    def automatic(self) -> tuple[str, ...]:
        return tuple(name for name, value in AUTOMATIC.items() if getattr(self, name) == value)

    @property
    def paper_methods(self) -> tuple[str, ...]:
        return tuple(x for x in PAPER_METHODS if self.methods is None or x in self.methods)


def options_of(model: Model, own_vae: nn.Module | None) -> dict[str, Any]:
    """Those that a loaded model was fitted with. A copy of `own_vae` gets its weights."""
    vae, backbone, paper = model.networks.vae, model.networks.backbone, model.paper
    options: dict[str, Any] = {
        "size": model.size,
        "seed": model.seed,
        "deduplicate": model.deduplicate,
        "evidence": tuple(model.joint.names),
        "methods": tuple(model.scorers),
        "backbone": backbone.origin.source if backbone else None,
        "region": model.joint.framing.region,
    }
    if model.preprocessing.areas:
        options |= {"tolerance": model.tolerance, "resolution": model.resolution}
    options |= {name: AUTOMATIC[name] for name in AUTOMATIC.keys() & model.automatic}
    if own_vae is not None and vae is not None:  # it may take no other size
        options |= {"vae": private_copy(own_vae), "size": model.size}
        options["vae"].load_state_dict(vae.state_dict())
    if isinstance(vae, VAE):
        options["likelihood"] = vae.architecture.likelihood
    if paper and paper.prior:
        options["prior_target"] = paper.prior.target
    match paper and paper.complexity:
        case Complexity(n_id=n_id):
            options["n_id"] = n_id
        case FileComplexity(compressor=compressor):
            options["compressor"] = compressor
    return options
