"""`meaning`: what a pretrained network sees in the image as a whole."""

import torch

from ...features import Features
from ..base import Evidence, Finding, Fitted, NormalFeatures
from ..estimators import MemoryBank
from ..estimators.neighbours import smallest_gap

NEAREST = 10
# Where normal images show varied things, some patch of each is new and only the whole tells. Where
# they all show one thing, a defect is local. The weight is one at this cosine distance.
EVEN_VARIETY = 0.25


class Meaning(Evidence, type_name="meaning"):
    """The centred cosine distance from the embedding to the nearest normal images."""

    name = "meaning"
    needs = ("embedding",)
    reasons = ("shows something unfamiliar",)
    primary = True
    bank: MemoryBank

    @classmethod
    def fit(cls, normal: NormalFeatures) -> Fitted:
        """The validation images are measured first, and then join the memory bank."""
        known, new = normal.reference["embedding"], normal.validation["embedding"]
        distances = MemoryBank.fit(known, NEAREST, centred=True)(new)
        variety = MemoryBank.fit(known, NEAREST, centred=False)(new).median().item()
        kind = cls(bank=MemoryBank.fit(torch.cat([known, new]), NEAREST, centred=True))
        weight = max((variety / EVEN_VARIETY) ** 2, 1e-12)
        return Fitted(kind, distances[:, None], smallest_gap(distances), weight)

    def forward(self, features: Features, explain: bool) -> Finding:
        return Finding(self.bank(features["embedding"])[:, None])
