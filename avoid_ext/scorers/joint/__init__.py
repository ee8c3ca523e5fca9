"""`joint`, the default score: several kinds of evidence, each judged against normal images."""

from .description import Description, describe
from .evidence import KINDS, Evidence, Joint, Normality, combine
from .recognition import JointWithBackbone, Recognition

__all__ = [
    "KINDS",
    "Description",
    "Evidence",
    "Joint",
    "JointWithBackbone",
    "Normality",
    "Recognition",
    "combine",
    "describe",
]
