"""Saves and loads a `Model`. docs/model-file.md describes the format, and how it may change."""

import json
from collections.abc import Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ..calibration.conformal import MAP_PEAK, Calibration
from ..calibration.tuning import Tuning
from ..data import Preprocessing
from ..data.records import MAX_DETAIL, MAX_SIDE, check_size
from ..data.tolerance import Tolerance
from ..detection.model import Model, Networks
from ..detection.summary import Summary
from ..evidence import kinds  # noqa: F401, for their types
from ..models.backbone import Backbone
from ..models.component import describe, rebuild
from ..runtime.devices import choose_precision, is_device_error
from ..runtime.files import StrPath
from ..runtime.options import AUTO
from . import networks
from .format_1 import migrate
from .tensor_file import flatten, read_tensors, under, write_tensors


def save_model(model: Model, path: StrPath, with_backbone: bool | None = None) -> None:
    """By default the backbone's weights go into the file only if they came out of one."""
    vae, backbone = model.networks.vae, model.networks.backbone
    if with_backbone is None:
        with_backbone = backbone is not None and not isinstance(backbone.files, Path)
    paper, calibration = model.paper, model.calibration
    scores = calibration.scores if calibration else {}
    parts: dict[str, Mapping[str, Tensor]] = {
        "vae": {} if vae is None else vae.state_dict(),
        "prior": paper.prior.state_dict() if paper and paper.prior else {},
        "known": model.known,
        "backbone": networks.bundled_files(backbone) if backbone and with_backbone else {},
        "calibration": {name: torch.from_numpy(values) for name, values in scores.items()},
    }
    tensors = flatten(parts) | ({"noise": paper.noise} if paper else {})
    settings = {
        "preprocessing": asdict(model.preprocessing),
        "size": model.size,
        "vae": None if vae is None else networks.describe_vae(vae),
        "backbone": backbone and networks.describe_backbone(backbone.origin, path),
        "joint": describe(model.joint, "joint", tensors),
        "paper": paper and networks.describe_paper(paper),
        "calibration": calibration
        and {
            "names": sorted(scores),
            "spacing": calibration.spacing,
            "approximate": calibration.approximate,
        },
        "summary": asdict(replace(model.summary, oddest=(), recurring=())),
        "tolerance": asdict(model.tolerance),
        "resolution": model.resolution,
        "channel_order": model.channel_order,
        "automatic": model.automatic,
        "seed": model.seed,
        "precision": model.precision,
        "deduplicate": model.deduplicate,
    }
    if name := _not_finite(tensors, settings, vae):
        raise ValueError(f"refusing to save a model with NaN or infinity in {name}")
    write_tensors(path, "model", tensors, settings)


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
        if settings["format_version"] == 1:
            tensors, settings = migrate(tensors, settings)
        if name := _not_finite(tensors, settings, vae):
            raise ValueError(f"{path} is damaged: it has NaN or infinity in {name}")
        asked = settings["precision"] if precision in (None, AUTO) else precision
        precision = choose_precision(asked, device)
        for name, given in {"vae": vae, "backbone": backbone}.items():
            if given is not None and not settings[name]:
                raise ValueError(f"this model was fitted without a {name}, and cannot be given one")
        network = None
        if settings["backbone"]:
            bundled = under(tensors, "backbone")
            pretrained = networks.find_backbone(settings["backbone"], bundled, path, backbone)
            network = Backbone(pretrained, device, precision)
        return _assemble(tensors, settings, device, precision, vae, network), precision
    except (LookupError, TypeError, AttributeError, RuntimeError) as error:
        if isinstance(error, RuntimeError) and is_device_error(error):
            raise
        cause = " ".join(str(error).split())
        raise ValueError(f"{path} is damaged: {type(error).__name__}: {cause}") from error


def _assemble(
    tensors: dict[str, Tensor],
    settings: dict[str, Any],
    device: torch.device,
    precision: str,
    vae: nn.Module | None,
    backbone: Backbone | None,
) -> Model:
    preprocessing = networks.from_json(Preprocessing, settings["preprocessing"])
    height, width = settings["size"]
    check_size(height, width, MAX_SIDE)
    if not preprocessing.areas:
        check_size(preprocessing.height, preprocessing.width, MAX_DETAIL)
    if settings["vae"]:
        weights, channels = under(tensors, "vae"), preprocessing.channels
        vae = networks.load_vae(settings["vae"], weights, channels, (height, width), vae)
    shared = Networks.of(vae, backbone, precision)
    joint = rebuild(settings["joint"], tensors, {"vae": shared.scoring_vae, "backbone": backbone})
    paper = settings["paper"] and networks.load_paper(settings["paper"], tensors, device)
    summary, calibration = networks.from_json(Summary, settings["summary"]), None
    if summary.tuning:
        summary = replace(summary, tuning=networks.from_json(Tuning, settings["summary"]["tuning"]))
    if entry := settings["calibration"]:
        names = {"joint", MAP_PEAK, *joint.names, *entry["names"]}
        scores = {name: tensors[f"calibration.{name}"].numpy() for name in sorted(names)}
        calibration = Calibration(
            scores, summary.calibration_groups, entry["spacing"], entry["approximate"]
        )
    return Model(
        preprocessing=preprocessing,
        size=(height, width),
        device=device,
        networks=shared,
        joint=joint,
        paper=paper,
        calibration=calibration,
        summary=summary,
        tolerance=networks.from_json(Tolerance, settings["tolerance"]),
        automatic=tuple(settings["automatic"]),
        known=under(tensors, "known") | {x: tensors[f"known.{x}"] for x in ("vae", "joint")},
        **{
            name: settings[name]
            for name in ("seed", "precision", "deduplicate", "resolution", "channel_order")
        },
    )


def _not_finite(
    tensors: dict[str, Tensor], settings: dict[str, Any], vae: nn.Module | None
) -> str | None:
    """The first part that is not. A buffer of a user's VAE may be infinite, as a mask can be."""
    masks = {f"vae.{name}" for name, _ in vae.named_buffers()} if vae is not None else set()
    for name, tensor in tensors.items():
        if tensor.is_floating_point():
            values = tensor.float().numpy(force=True)
            if np.isnan(values).any() if name in masks else not np.isfinite(values).all():
                return name
    try:
        json.dumps([settings["joint"], settings["paper"], settings["vae"]], allow_nan=False)
    except ValueError:
        return "its settings"
    return None
