"""The paper's scores as modules: uint8 [B, C, H, W] in, float32 [B] out, higher is more normal."""

from .avoid import AVOID
from .base import Scorer
from .compression import FileComplexity
from .dec import DEC, Complexity
from .elbo import ELBO
from .iwae import IWAE
from .php import PHP

__all__ = ["AVOID", "DEC", "ELBO", "IWAE", "PHP", "Complexity", "FileComplexity", "Scorer"]
