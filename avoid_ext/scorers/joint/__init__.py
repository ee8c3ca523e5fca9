"""`joint`, the default score: several kinds of evidence, each judged against normal images."""

from .description import Describer, Description
from .evidence import KINDS, Evidence, Joint, Normality, combine

__all__ = ["KINDS", "Describer", "Description", "Evidence", "Joint", "Normality", "combine"]
