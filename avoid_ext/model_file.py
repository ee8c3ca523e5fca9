"""Saves and loads a `Model`. docs/contributing.md says how the format may change."""

from collections.abc import Mapping
from dataclasses import asdict, replace
from typing import Any

import torch
from torch import Tensor, nn

from .conformal import Calibration
from .data import Preprocessing
from .devices import choose_precision
from .files import StrPath
from .methods import METHODS
from .model import Model
from .models import VAE, Architecture, LSTMPrior, for_scoring, private_copy
from .models.backbone import Backbone
from .models.pretrained import Origin, Pretrained, load_pretrained
from .scorers import Complexity, FileComplexity
from .scorers.joint import Normality, Recognition
from .scorers.suite import Suite
from .summary import Summary
from .tensor_file import flatten, read_tensors, write_tensors


def save_model(model: Model, path: StrPath) -> None:
    suite, calibration = model.suite, model.calibration
    scores = calibration.scores if calibration else {}
    parts: dict[str, Mapping[str, Tensor]] = {
        "vae": model.vae.state_dict(),
        "prior": suite.prior.state_dict(),
        "normality": suite.normality.state_dict(),
        "recognition": suite.recognition.state_dict() if suite.recognition else {},
        "known": model.known,
        "calibration": {name: torch.from_numpy(values) for name, values in scores.items()},
    }
    tensors = flatten(parts)
    for name, tensor in tensors.items():
        if tensor.isnan().any():
            raise ValueError(f"refusing to save a model with NaN in {name}")
    settings = {
        "preprocessing": asdict(model.preprocessing),
        "size": suite.size,
        "backbone": asdict(suite.backbone.origin) if suite.backbone else None,
        "vae": type(model.vae).__name__,
        "architecture": asdict(model.vae.architecture) if type(model.vae) is VAE else None,
        "complexity": asdict(suite.complexity),
        "summary": asdict(replace(model.summary, oddest=())),
        "seed": model.seed,
        "precision": model.precision,
        "deduplicate": model.deduplicate,
    }
    write_tensors(path, "model", {**tensors, "noise": suite.noise}, settings)


def load_model(
    path: StrPath,
    device: torch.device,
    precision: str | None,
    vae: nn.Module | None,
    backbone: StrPath | None,
) -> tuple[Model, str]:
    """Also returns the precision in use: by default the calibration's, which p-values rely on."""
    tensors, settings = read_tensors(path, "model")
    try:
        precision = choose_precision(precision or settings["precision"], device)
        pretrained = _find_backbone(settings["backbone"], backbone)
        network = Backbone(pretrained, device, precision) if pretrained else None
        return _assemble(tensors, settings, device, precision, vae, network), precision
    except torch.OutOfMemoryError:
        raise
    except (KeyError, TypeError, RuntimeError) as error:
        raise ValueError(f"{path} is damaged: {type(error).__name__}: {error}") from error


def _find_backbone(recorded: dict[str, Any] | None, place: StrPath | None) -> Pretrained | None:
    if recorded is None:
        if place is not None:
            raise ValueError("this model was fitted without a backbone, and cannot be given one")
        return None
    origin = Origin(**recorded)
    place = place or origin.source
    found = load_pretrained(place, origin.revision if place == origin.source else None)
    if not found.origin.matches(origin):
        raise ValueError(
            f"{found.origin.source} has other weights or settings than the {origin.source} "
            "that this model was fitted with; give a copy of that one as backbone= (--backbone)"
        )
    return found


def _assemble(
    tensors: dict[str, Tensor],
    settings: dict[str, Any],
    device: torch.device,
    precision: str,
    vae: nn.Module | None,
    backbone: Backbone | None,
) -> Model:
    def under(part: str) -> dict[str, Tensor]:
        names = [name for name in tensors if name.startswith(f"{part}.")]
        return {name.removeprefix(f"{part}."): tensors[name] for name in names}

    shape = Preprocessing(**settings["preprocessing"])
    height, width = settings["size"]
    if vae is not None:
        vae = _load_own_vae(vae, under("vae"), settings["vae"])
    elif settings["architecture"]:
        architecture = Architecture(**_with_tuples(settings["architecture"]))
        vae = VAE(shape.channels, height, width, architecture)
        vae.load_state_dict(under("vae"))
    else:
        name = settings["vae"]
        raise ValueError(
            f"this model uses a {name}; load it with Detector.load(path, vae={name}())"
        )
    prior = LSTMPrior()
    prior.load_state_dict(under("prior"))
    complexity = settings["complexity"]
    suite = Suite(
        for_scoring(vae, precision),
        prior,
        (FileComplexity if "bits_id" in complexity else Complexity)(**complexity),
        Normality.from_state_dict(under("normality")),
        tensors["noise"].to(device),
        (height, width),
        backbone,
        Recognition.from_state_dict(under("recognition")) if backbone else None,
    )
    summary = Summary(**_with_tuples(settings["summary"]))
    calibration = None
    if summary.calibration:
        names = (*METHODS, *suite.joint.kinds)
        scores = {name: tensors[f"calibration.{name}"].numpy() for name in names}
        calibration = Calibration(scores, summary.calibration_groups)
    known = {part: tensors[f"known.{part}"] for part in ("vae", "joint")}
    options = {name: settings[name] for name in ("seed", "precision", "deduplicate")}
    return Model(shape, vae, suite, calibration, summary, known, **options)


def _load_own_vae(vae: nn.Module, weights: dict[str, Tensor], saved_as: str) -> nn.Module:
    """Fills a copy first, because a failed load leaves a module half overwritten."""
    private = private_copy(vae)
    try:
        private.load_state_dict(weights)
    except RuntimeError as error:
        raise ValueError(f"vae does not match the saved {saved_as}: {error}") from error
    vae.load_state_dict(weights)
    return private


def _with_tuples(fields: dict[str, Any]) -> dict[str, Any]:
    return {
        key: tuple(value) if isinstance(value, list) else value for key, value in fields.items()
    }
