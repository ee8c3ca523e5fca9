"""`joint`, the default score: several kinds of evidence, each judged against normal images."""

from .description import Description, describe
from .evidence import KINDS, Evidence, Joint, Normality, combine

__all__ = ["KINDS", "Description", "Evidence", "Joint", "Normality", "combine", "describe"]
