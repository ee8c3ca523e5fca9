"""Chooses how a fit reads its images, and the extractors that see them."""

import math
import os
from collections.abc import Sequence
from dataclasses import replace

import torch

from ..data import Preprocessing, TrainingImages
from ..data.records import MAX_PIXELS
from ..data.subset import Subset
from ..data.survey import Survey
from ..data.tolerance import Tolerance
from ..data.views import Size
from ..detection.model import Model
from ..detection.settings import Settings
from ..evidence.choice import Kinds, choose_kinds, is_needed, leave_out
from ..evidence.estimators import MemoryBank
from ..evidence.kinds.meaning import EVEN_VARIETY
from ..features import (
    BackboneFeatures,
    Chroma,
    DenseBackboneFeatures,
    Extractor,
    FilterBankFeatures,
    ImageStatistics,
    Photometry,
    VAEFeatures,
)
from ..models.backbone import Backbone
from ..models.pretrained import load_pretrained
from ..runtime.files import StrPath
from ..runtime.options import AUTO, DEFAULT_BACKBONE

DEFAULT_RESOLUTION = 448
MOST_ZOOM = 2.0
EXPOSURE = 150.0  # grey levels
VARIETY_IMAGES = 16


def early_preprocessing(settings: Settings) -> Preprocessing | None:
    """How images may be shrunk before it is known what the rest are like."""
    if leave_out(settings.evidence):
        return Preprocessing(1, 8, 8, areas=(1, _most_pixels(settings)), reduces=True)
    return None


def choose_evidence(settings: Settings, survey: Survey) -> tuple[Kinds, bool, Backbone | None]:
    """The kinds, whether they are fitted leaving each image out, and the backbone they need."""
    camera = not survey.is_of_thumbnails()
    leaving_out = camera and leave_out(settings.evidence)
    source: StrPath | None = settings.backbone
    if source == AUTO:
        source = DEFAULT_BACKBONE if camera else None
    offered: list[type[Extractor]] = [ImageStatistics, VAEFeatures, Photometry, Chroma]
    offered += [BackboneFeatures] if source else [FilterBankFeatures] if camera else []
    kinds = choose_kinds(settings.evidence, offered, leaving_out=leaving_out)
    if not leaving_out:
        settings.refuse_camera_options()
    if not source or not is_needed(BackboneFeatures, kinds):
        return kinds, leaving_out, None
    # Only on camera images is int8 known to cost no accuracy.
    precision = "float32" if settings.precision == AUTO and not leaving_out else settings.precision
    return kinds, leaving_out, Backbone(load_pretrained(source), settings.device, precision)


def with_colour(kinds: Kinds, data: TrainingImages) -> tuple[Kinds, TrainingImages]:
    """Only a grey model has the evidence of colour, for which it must read images in colour."""
    others = [kind for kind in kinds if not is_needed(Chroma, [kind])]
    if data.preprocessing.channels == 3 and others:
        return others, data
    keeps = others != kinds and data.preprocessing.channels == 1
    return kinds, replace(data, preprocessing=replace(data.preprocessing, keeps_colour=keeps))


def larger_view(
    settings: Settings, survey: Survey, size: Size, leaving_out: bool, backbone: Backbone | None
) -> Preprocessing | None:
    """How images are read, if not as thumbnails of `size`."""
    if leaving_out:
        return survey.keeping_aspect(_most_pixels(settings))
    if backbone:
        return survey.reading(survey.detailed_size(size, backbone.side))
    return None


def choose_extractors(
    settings: Settings,
    data: TrainingImages,
    kinds: Kinds,
    tolerance: Tolerance,
    backbone: Backbone | None,
) -> list[Extractor]:
    """Those that the kinds need, but for the VAE's, which has yet to be trained."""
    offered = [
        ImageStatistics(size=data.size),
        Photometry(size=None),
        Chroma(size=None),
        _patch_extractor(settings, data, tolerance, backbone),
    ]
    return [extractor for extractor in offered if is_needed(extractor, kinds)]


def _patch_extractor(
    settings: Settings, data: TrainingImages, tolerance: Tolerance, backbone: Backbone | None
) -> Extractor:
    """The backbone's, or else the filter bank."""
    shape = data.preprocessing
    if backbone and not shape.areas:
        return BackboneFeatures.of(backbone)
    exposure = EXPOSURE if tolerance.light else None
    if backbone is None:
        return FilterBankFeatures.of(exposure).to(settings.device)
    zoom = 1.0
    if settings.resolution != "native":
        enlarged = math.sqrt(_most_pixels(settings) / (shape.height * shape.width))
        zoom = min(MOST_ZOOM, enlarged) if enlarged > 1.05 else 1.0
    square = BackboneFeatures.of(backbone)
    if not backbone.takes_any_size():
        return square
    return DenseBackboneFeatures.of(backbone, zoom, exposure, _are_varied(data.images, square))


def area_seen(extractors: Sequence[Extractor], shape: Preprocessing) -> float:
    """The pixels of a typical image, after any enlargement."""
    zoom = max(getattr(extractor, "zoom", 1.0) for extractor in extractors)
    return float(zoom**2 * shape.height * shape.width)


def in_words(model: Model) -> str:
    """How a model for camera images sees them."""
    shape, backbone = model.preprocessing, model.networks.backbone
    through = f"the backbone {os.path.basename(backbone.origin.source)}" if backbone else "filters"
    return (
        f"Each image keeps its aspect ratio, and a typical one is examined at {shape.width} x "
        f"{shape.height} pixels, through {through}."
    )


def _are_varied(images: Subset, extractor: BackboneFeatures) -> bool:
    """Whether the images show different things, as photographs do, and not one product."""
    some = images.select(slice(None, None, max(1, len(images) // VARIETY_IMAGES)))
    if len(some) < 2:
        return False
    embeddings = some.map(lambda batch: extractor(batch)["embedding"].cpu(), views=True)
    _, distances = MemoryBank.fit(embeddings, torch.arange(len(some)), len(some), 1, centred=False)
    return distances.median().item() > EVEN_VARIETY


def _most_pixels(settings: Settings) -> int:
    if settings.resolution == "native":
        return MAX_PIXELS
    side = DEFAULT_RESOLUTION if settings.resolution == AUTO else int(settings.resolution)
    return side**2
