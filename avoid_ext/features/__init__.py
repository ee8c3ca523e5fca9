"""Feature extractors: what is measured on an image, before any comparison with normal ones."""

from .backbone import BackboneFeatures
from .base import Extractor, Features
from .cache import FeatureCache
from .chroma import Chroma
from .dense_backbone import DenseBackboneFeatures
from .filter_bank import FilterBankFeatures
from .framing import Framing
from .photometry import Photometry
from .statistics import ImageStatistics
from .vae import VAEFeatures

__all__ = [
    "BackboneFeatures",
    "Chroma",
    "DenseBackboneFeatures",
    "Extractor",
    "FeatureCache",
    "Features",
    "FilterBankFeatures",
    "Framing",
    "ImageStatistics",
    "Photometry",
    "VAEFeatures",
]
