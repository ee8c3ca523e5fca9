"""All the scorers of one fitted VAE, sharing its weights."""

from dataclasses import dataclass

from torch import Tensor, nn

from ..models import LSTMPrior
from ..models.backbone import Backbone
from .avoid import AVOID
from .base import Scorer
from .compression import FileComplexity
from .dec import DEC, Complexity
from .elbo import ELBO
from .iwae import IWAE
from .joint import Joint, JointWithBackbone, Normality, Recognition
from .php import PHP

IWAE_SAMPLES = 16


@dataclass
class Suite:
    """`noise` is [1 + IWAE_SAMPLES, D]: the draw behind z, and then IWAE's. `size` is the VAE's."""

    vae: nn.Module
    prior: LSTMPrior
    complexity: Complexity | FileComplexity
    normality: Normality
    noise: Tensor
    size: tuple[int, int]
    backbone: Backbone | None = None
    recognition: Recognition | None = None

    def __post_init__(self) -> None:
        vae, prior, complexity, noise = self.vae, self.prior, self.complexity, self.noise
        self.plain_joint = Joint(vae, self.normality)
        self.joint: Joint | JointWithBackbone = self.plain_joint
        self.scorers: dict[str, Scorer] = {
            "joint": self.plain_joint,
            "avoid": AVOID(vae, prior, complexity, noise[0]),
            "php": PHP(vae, prior, noise[0]),
            "dec": DEC(vae, complexity, noise[0]),
            "elbo": ELBO(vae, noise[0]),
            "iwae": IWAE(vae, noise[1:]),
        }
        if self.backbone and self.recognition:
            for scorer in self.scorers.values():
                scorer.thumbnail = self.size
            self.joint = JointWithBackbone(self.plain_joint, self.backbone, self.recognition)
            self.scorers["joint"] = self.joint
        nn.ModuleDict(self.scorers).to(noise.device).eval().requires_grad_(False)
