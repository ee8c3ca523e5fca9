"""The migration from format 1, which left its constants and its list of evidence to the code.

Every number here is one that release 0.1 used. None may follow a later default.
"""

from typing import Any

import torch
from torch import Tensor, nn

from ..calibration.conformal import MAP_PEAK
from ..evidence.estimators import (
    GaussianMixture,
    MapScale,
    MemoryBank,
    RidgeRegression,
    Surprise,
    WhitenedNeighbours,
)
from ..evidence.exemplars import Exemplars
from ..evidence.fusion import Fusion, Support, WeightedSum
from ..evidence.joint import Joint
from ..evidence.kinds.content import Content
from ..evidence.kinds.meaning import Meaning
from ..evidence.kinds.outline import Outline
from ..evidence.kinds.patch import Patch
from ..evidence.kinds.spot import Spot
from ..evidence.kinds.texture import Texture
from ..evidence.kinds.tone import Tone
from ..features import BackboneFeatures, Framing, ImageStatistics, VAEFeatures
from ..models.component import describe
from ..scorers.base import LARGEST
from .tensor_file import under

Tensors = dict[str, Tensor]
MASK_LEVEL = 4.0  # format 1 has no calibrated one; its normal maps stay mostly below this
SPACING = 12.0  # nor has it this; it is low for photographs, so that few are taken for repeats


def migrate(old: Tensors, settings: dict[str, Any]) -> tuple[Tensors, dict[str, Any]]:
    """The tensors and settings of the same model in the present format."""
    architecture, complexity = settings["architecture"], settings["complexity"]
    if architecture:
        _refuse_zeroed(under(old, "vae"))
        architecture = architecture | {
            "largest_grid": 8,
            "logvar_range": [-20, 10],
            "likelihood": "logistic",
        }
    if "bits_id" in complexity:
        level = {"jpeg": 75, "png": 6}[complexity["compressor"]]
        complexity = {"type": "file_length", "config": complexity | {"level": level}}
    else:
        complexity = {"type": "rank", "config": complexity}
    tensors = {name: old[name] for name in old if not name.startswith(("normality", "recognition"))}
    if settings["summary"]["calibration"]:
        tensors[f"calibration.{MAP_PEAK}"] = torch.full_like(old["calibration.joint"], -MASK_LEVEL)
    joint = _joint(
        under(old, "normality"),
        under(old, "recognition"),
        tuple(settings["size"]),
        settings["preprocessing"]["channels"],
    )
    methods = ["avoid", "php", "dec", "elbo", "iwae"]
    calibration = {"names": methods, "spacing": SPACING, "approximate": False}
    return tensors, settings | {
        "vae": {"type": settings["vae"], "config": architecture},
        "preprocessing": settings["preprocessing"]
        | {"areas": None, "depths": None, "keeps_colour": False, "reduces": False},
        "summary": settings["summary"]
        | {"left_out": 0, "notes": [], "added": 0, "tuning": None, "recurring": []},
        "tolerance": {"light": 0, "shift": 0, "jpeg": None, "rotation": 0, "flips": False},
        "resolution": "auto",
        "channel_order": "rgb",
        "automatic": [
            "evidence",
            "methods",
            "tolerance",
            *([] if settings["backbone"] else ["backbone"]),
        ],
        "calibration": calibration if settings["summary"]["calibration"] else None,
        "joint": describe(joint, "joint", tensors),
        "paper": {
            "methods": methods,
            "prior": {"type": "lstm", "target": "samples"},
            "complexity": complexity,
        },
    }


def _refuse_zeroed(weights: Tensors) -> None:
    """Format 1 has no checksum. A copy that stopped early leaves zeros in the last weights."""
    if weights and not weights[last := max(weights)].flatten()[-64:].any():
        raise RuntimeError(f"it ends in zeros, in vae.{last}")


def _joint(plain: Tensors, backed: Tensors, size: Any, channels: int) -> Joint:
    network: Any = nn.Identity()  # `describe` records only that there is one
    extractors = [
        ImageStatistics(size=size),
        VAEFeatures(size=size, vae=network, window=5, nll_scale=0.02),
    ]
    kinds, surprises = _plain_kinds(plain), [_surprise(plain)]
    padding = [0.0, 0.0] if backed else []
    total = WeightedSum(
        weights=torch.tensor([1.0] * 5 + padding),
        tail_weights=torch.tensor([4.0] + [0] * 4 + padding),
        tail_starts=torch.tensor([2.0] + [0] * 4 + padding),
    )
    support = None
    if backed:
        extractors.append(
            BackboneFeatures(size=None, backbone=network, patch_depth=0.75, patch_stride=16)
        )
        patches = MemoryBank(**under(backed, "patches"), nearest=1)
        kinds.append(Meaning(bank=MemoryBank(**under(backed, "images"), nearest=10)))
        kinds.append(
            Patch(bank=patches, map_scale=_map_scale(backed, "places"), worst=8, smoothing=0)
        )
        surprises.append(_surprise(backed))
        support = Support(total=total, surprise=_surprise(backed, "rest"), weight=0.5, start=3.0)
        weights = torch.cat([torch.zeros(5), backed["blend.weights"]])
        total = WeightedSum(weights=weights, tail_weights=0 * weights, tail_starts=0 * weights)
    fusion = Fusion(
        surprise=Surprise.side_by_side(surprises),
        total=total,
        support=support,
    )
    return Joint(
        channels=channels,
        framing=Framing(margin=0, region=None),
        extractors=nn.ModuleList(extractors),
        kinds=nn.ModuleList(kinds),
        fusion=fusion,
        exemplars=_prototypes(plain, len(kinds)),
        weighs_maps=False,
    )


def _plain_kinds(parts: Tensors) -> list[nn.Module]:
    centre, scale = parts["expectation.centre"], parts["expectation.spread"]

    def correction(first: int, end: int | None) -> RidgeRegression:
        """Format 1 has one regression, for the measurements of all kinds."""
        weight, bias = (parts[f"expectation.{name}"][first:end] for name in ("weight", "bias"))
        return RidgeRegression.on_z_scores(centre, scale, 3.0, weight, bias)

    def density(name: str) -> GaussianMixture:
        names = ("means", "whiteners", "log_heights")
        return GaussianMixture(**{key: parts[f"{name}.{key}"] for key in names})

    def neighbours(name: str) -> WhitenedNeighbours:
        tensors = {key: parts[f"{name}.{key}"] for key in ("centre", "projection", "bank")}
        return WhitenedNeighbours(**tensors, nearest=5, offset=1e-4)

    usual_detail = torch.stack([centre[3] - scale[3], centre[3] + scale[3]])
    return [
        Texture(density=density("texture"), usual_detail=usual_detail),
        Tone(correction=correction(4, None), density=density("tone")),
        Outline(
            density=density("outline"),
            neighbours=neighbours("outline_neighbours"),
            correction=correction(0, 2),
            offset=1e-3,
        ),
        Content(neighbours=neighbours("content_neighbours"), correction=correction(2, 3)),
        Spot(correction=correction(3, 4), map_scale=_map_scale(parts, "costs")),
    ]


def _prototypes(parts: Tensors, kinds: int) -> Exemplars:
    """Format 1 has none, so each of the texture's components stands for a typical image."""
    texture, scale = parts["texture.means"][:, 0], parts["expectation.spread"]
    standard = (texture - parts["expectation.centre"]) / scale
    expected = standard.clamp(-3, 3) @ parts["expectation.weight"].T + parts["expectation.bias"]
    expected[:, 4:] += parts["tone.means"][0]
    outline = parts["outline.means"][0].expand(len(texture), -1)
    outline_scale, tone_scale = (
        parts[f"{name}.whiteners"][0].double().inverse().norm(dim=0).float()
        for name in ("outline", "tone")
    )
    scales = [scale, outline_scale, tone_scale[:1].repeat(2), tone_scale[1:]]
    return Exemplars.empty(
        ["texture", "outline", "nll", "levels"],
        [len(part) for part in scales],
        torch.cat([part * len(part) ** 0.5 for part in scales]),
        torch.cat([texture, outline, expected[:, 3:]], dim=1),
        kinds,
    )


def _surprise(parts: Tensors, name: str = "surprise") -> Surprise:
    starts, ends, slopes = (parts[f"{name}.{key}"] for key in ("starts", "ends", "slopes"))
    return Surprise(starts=starts, ends=ends.clamp(max=LARGEST), slopes=slopes, linear_range=30.0)


def _map_scale(parts: Tensors, name: str) -> MapScale:
    return MapScale(median=parts[f"{name}.usual"], scale=parts[f"{name}.spread"])
