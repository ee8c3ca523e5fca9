"""`content`: what the VAE's encoder makes of an image."""

from ...features import Features
from ..base import Evidence, Finding, Fitted, NormalFeatures
from ..estimators import RidgeRegression, WhitenedNeighbours

CODES_A_CENTROID = 8  # the decoder could redraw a training image from its own code


class Content(Evidence, type_name="content"):
    """The log distance from the latent code to the nearest centroids of normal ones."""

    name = "content"
    needs = ("texture", "latent")
    reasons = ("unfamiliar content",)
    fuses = True
    neighbours: WhitenedNeighbours
    correction: RidgeRegression

    @classmethod
    def fit(cls, normal: NormalFeatures) -> Fitted:
        neighbours = WhitenedNeighbours.fit(normal.reference["latent"], CODES_A_CENTROID)
        new = normal.validation
        distances = neighbours(new["latent"])[:, None]
        correction, residuals = RidgeRegression.fit(new["texture"], distances)
        return Fitted(cls(neighbours=neighbours, correction=correction), residuals)

    def forward(self, features: Features, explain: bool) -> Finding:
        distances = self.neighbours(features["latent"])[:, None]
        return Finding(self.correction(features["texture"], distances))
