"""How a model file records its VAE, the paper's scores and its backbone, and finds them again."""

import os
from dataclasses import asdict, fields, replace
from pathlib import Path
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from ..data.views import Size
from ..models import VAE, Architecture, LSTMPrior, private_copy
from ..models.backbone import Backbone
from ..models.pretrained import Origin, Pretrained, load_from_files, load_pretrained, read_files
from ..models.weights import assign
from ..runtime.files import StrPath
from ..scorers import Complexity, FileComplexity
from ..scorers.suite import PaperScores
from .tensor_file import under

Record = TypeVar("Record")
Entry = dict[str, Any]
COMPLEXITIES = {"rank": Complexity, "file_length": FileComplexity}


def from_json(kind: type[Record], config: Entry) -> Record:
    """A dataclass. The file must give every field, so that no default decides a score."""
    values = {field.name: config[field.name] for field in fields(kind)}  # type: ignore[arg-type]
    return kind(**{key: tuple(x) if isinstance(x, list) else x for key, x in values.items()})


def describe_vae(vae: nn.Module) -> Entry:
    """A user's class is recorded by its name alone."""
    config = asdict(vae.architecture) if type(vae) is VAE else None
    return {"type": type(vae).__name__, "config": config}


def load_vae(
    entry: Entry, weights: dict[str, Tensor], channels: int, size: Size, own: nn.Module | None
) -> nn.Module:
    """`own` is the caller's, and is left as it is."""
    name = entry["type"]
    if own is not None:
        vae = private_copy(own)
        try:
            vae.load_state_dict(weights)
        except RuntimeError as error:
            raise ValueError(f"vae does not match the saved {name}: {error}") from error
        return vae
    if entry["config"] is None:
        raise ValueError(
            f"this model uses a {name}; load it with Detector.load(path, vae={name}())"
        )
    architecture = from_json(Architecture, entry["config"])
    if len(architecture.widths) > len(weights):
        raise RuntimeError("its VAE has more layers than it has weights for")
    assign(vae := VAE(channels, *size, architecture, seed=None), weights)
    return vae


def describe_paper(paper: PaperScores) -> Entry:
    complexity = None
    for name, kind in COMPLEXITIES.items():
        if type(paper.complexity) is kind and paper.complexity is not None:
            complexity = {"type": name, "config": asdict(paper.complexity)}
    prior = None if paper.prior is None else {"type": "lstm", "target": paper.prior.target}
    return {"methods": paper.methods, "prior": prior, "complexity": complexity}


def load_paper(entry: Entry, tensors: dict[str, Tensor], device: torch.device) -> PaperScores:
    prior, complexity = None, entry["complexity"]
    if entry["prior"]:
        prior = LSTMPrior(seed=None, target=entry["prior"]["target"])
        assign(prior, under(tensors, "prior"))
    if complexity:
        complexity = from_json(COMPLEXITIES[complexity["type"]], complexity["config"])
    return PaperScores(tuple(entry["methods"]), tensors["noise"].to(device), prior, complexity)


def describe_backbone(origin: Origin, path: StrPath) -> Entry:
    """A folder is given relative to the model file at `path`, so that the two can move together."""
    if origin.revision is None:
        origin = replace(origin, source=os.path.relpath(origin.source, Path(path).resolve().parent))
    return asdict(origin)


def bundled_files(backbone: Backbone) -> dict[str, Tensor]:
    """The backbone's own files, byte for byte."""
    files = read_files(backbone.files)
    return {name: torch.frombuffer(bytearray(files[name]), dtype=torch.uint8) for name in files}


def find_backbone(
    entry: Entry, bundled: dict[str, Tensor], path: StrPath, place: StrPath | None
) -> Pretrained:
    """At `place`, or else among the `bundled` files, or else where the model at `path` says."""
    origin = from_json(Origin, entry)
    if bundled and place is None:
        found = load_from_files({name: bundled[name].numpy().tobytes() for name in bundled})
        if origin.revision is None:
            origin = replace(origin, source=str(Path(path).resolve().parent / origin.source))
        return replace(found, origin=origin)
    if place is None and origin.revision is None:
        place = Path(path).resolve().parent / origin.source
        if not place.is_dir():
            raise ValueError(
                f"this model's backbone is no longer in {os.path.normpath(place)}; "
                "give its new folder as backbone= (--backbone)"
            )
    place = place or origin.source
    found = load_pretrained(place, origin.revision if place == origin.source else None)
    if not found.origin.matches(origin):
        raise ValueError(
            f"{found.origin.source} has other weights or settings than the {origin.source} "
            "that this model was fitted with; give a copy of that one as backbone= (--backbone)"
        )
    return found
