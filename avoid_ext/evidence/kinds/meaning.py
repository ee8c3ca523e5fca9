"""`meaning`: what a pretrained network sees in the image as a whole."""

from typing import Self

from ...features import Features
from ..base import FEWEST_LEFT_OUT, Evidence, Finding, Fitted, NormalFeatures
from ..estimators import MemoryBank
from ..estimators.neighbours import smallest_gap

MOST_NEAREST, IMAGES_PER_NEAREST = 10, 50
# Where normal images show varied things, some patch of each is new and only the whole tells. Where
# they all show one thing, a defect is local. The weight is one at this cosine distance.
EVEN_VARIETY = 0.25
# Among images of one thing it still tells a little, but a new batch of good parts can move it far.
# So this much more weight goes to its first few nats, and little of it to the rest.
EXTRA_WEIGHT, EXTRA_NATS, KEPT_BEYOND = 0.15, 5.0, 0.03


class Meaning(Evidence, type_name="meaning"):
    """The cosine distance from the embedding to those of the nearest normal images."""

    name = "meaning"
    needs = ("embedding",)
    reasons = ("shows something unfamiliar",)
    fewest_images = FEWEST_LEFT_OUT
    leaves_out = primary = learns = True
    bank: MemoryBank

    @classmethod
    def fit(cls, normal: NormalFeatures) -> Fitted:
        (features, groups), count = normal.pooled("embedding"), len(normal.validation["embedding"])
        nearest = min(MOST_NEAREST, 1 + len(features) // IMAGES_PER_NEAREST)
        bank, distances = MemoryBank.fit(features, groups, count, nearest, centred=False)
        weight = (distances.median().item() / EVEN_VARIETY) ** 2
        if weight > 1:  # what varied images have in common only dilutes their differences
            bank, distances = MemoryBank.fit(features, groups, count, nearest, centred=True)
        gap = smallest_gap(distances)
        tail = KEPT_BEYOND - EXTRA_WEIGHT, EXTRA_NATS
        return Fitted(cls(bank=bank), distances[:, None], gap, weight + EXTRA_WEIGHT, *tail)

    def updated(self, normal: NormalFeatures) -> Self:
        return self.changed(bank=self.bank.extended(normal.validation["embedding"]))

    def forward(self, features: Features, explain: bool) -> Finding:
        return Finding(self.bank(features["embedding"])[:, None])
