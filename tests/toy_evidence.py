"""A whole kind of evidence, as a contributor would add one."""

from torch import Tensor

from avoid_ext.evidence.base import Evidence, Finding, Fitted


class Glare(Evidence, type_name="glare"):
    """How far an image's mean level is above the usual one."""

    name = "glare"
    needs = ("levels",)
    reasons = ("too bright",)
    usual: Tensor
    gain: float = 10.0

    @classmethod
    def fit(cls, normal):
        kind = cls(usual=normal.reference["levels"][:, 0].median())
        return Fitted(kind, kind(normal.validation, explain=False).values)

    def forward(self, features, explain):
        return Finding(self.gain * (features["levels"][:, :1] - self.usual))
