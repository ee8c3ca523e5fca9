"""Feature extractors: what is measured on an image, before any comparison with normal ones."""

from .backbone import BackboneFeatures
from .base import Extractor, Features
from .cache import FeatureCache
from .statistics import ImageStatistics
from .vae import VAEFeatures

__all__ = [
    "BackboneFeatures",
    "Extractor",
    "FeatureCache",
    "Features",
    "ImageStatistics",
    "VAEFeatures",
]
