"""`--preset paper`: Bernoulli pixels for grey images, and a prior fitted to the posteriors'
means."""

from functools import partial

import numpy as np
import torch

from avoid_ext import Detector
from avoid_ext.cli.presets import preset_for
from avoid_ext.models import LSTMPrior, encode, sample
from avoid_ext.scorers import AVOID, PHP
from avoid_ext.training import Budget, calibrate_dec, posteriors_of, train_prior, train_vae

from ..results import Results, auroc, markdown
from .pair import Pair
from .quoted import SCORES
from .scores import HEADER, cells, measure, outlier_sets

VAE_STEPS = {"Fashion-MNIST": 7000, "CIFAR-10": 2500}
HELD_OUT, PRIOR_IMAGES = 1000, 8000
PRIOR_STEPS = (100, 400, 1000, 4000)


class PresetPair(Pair):
    def detector(self, seed: int = 0) -> Detector:
        if not (path := self.path("preset", ".safetensors")).exists():
            options, images = preset_for(self.shape, 0), self.images
            parts = images.select(slice(HELD_OUT, None)), images.select(slice(HELD_OUT))
            budget = Budget(VAE_STEPS[self.name])
            self.trained(
                "preset", lambda: options["vae"], lambda vae: train_vae(vae, *parts, budget)
            )
            Detector(device="cpu", **options).fit(images.pixels, epochs=0).save(path)
        return Detector.load(path, device="cpu")


def prior_lengths(pair: PresetPair) -> Results:
    avoid, found = pair.detector().scorer("avoid"), {name: {} for name in pair.main_sets}
    parts = slice(HELD_OUT, HELD_OUT + PRIOR_IMAGES), slice(HELD_OUT)
    known, new = (posteriors_of(avoid.vae, pair.images.select(part)) for part in parts)
    for steps in PRIOR_STEPS:
        train_prior(prior := LSTMPrior(target="means"), known, new, Budget(steps))
        php = PHP(avoid.vae, prior, avoid.noise)
        complexity = calibrate_dec(php, pair.images.select(parts[1]), avoid.complexity.n_id)
        for name, images in pair.main_sets.items():
            some = images[:HELD_OUT]
            found[name][f"PHP {steps}"] = php(some)
            found[name][f"AVOID {steps}"] = AVOID(avoid.vae, prior, complexity, avoid.noise)(some)
    return found


@torch.no_grad()
def with_joint(pair: PresetPair) -> Results:
    """The prior's KL as one more kind of evidence: its surprise is added, as the others' are."""
    detector, found = pair.detector(), {}
    php, sets = detector.scorer("php"), outlier_sets(pair, detector)

    def kl(images: torch.Tensor) -> np.ndarray:
        posterior = encode(php.vae, images)
        return php.kl(sample(*posterior, php.noise), *posterior).numpy()

    usual = np.sort(kl(pair.images.select(slice(HELD_OUT)).load()))
    for name in ("normal", "upside down"):
        joint, own = detector.score_samples(sets[name]), kl(sets[name])
        p_values = 1 - np.searchsorted(usual, own) / (len(usual) + 1)
        found[name] = {"joint": joint, "kl": -own, "both": joint + np.log(p_values)}
    return found


def table(pairs: list[Pair]) -> str:
    scores, lengths, joints = [], [], []
    for pair in (PresetPair(x.name, x.data, x.output) for x in pairs):
        found = pair.results("preset scores", partial(measure, seed=0))
        scores += [
            [pair.name, name, *cells([found], name, x)] for name, x in SCORES[pair.name].items()
        ]
        found = pair.results("preset with joint", with_joint)
        joints.append(
            [pair.name, *(f"{auroc(found, 'upside down', x):.1f}" for x in found["normal"])]
        )
        found = pair.results("preset prior lengths", prior_lengths)
        lengths += [
            [
                pair.title,
                x,
                *(f"{auroc(found, pair.outliers, f'{x} {n}'):.1f}" for n in PRIOR_STEPS),
            ]
            for x in ("PHP", "AVOID")
        ]
    return "\n".join(
        [
            markdown("The preset", ["Fit on", "Outliers", *HEADER], scores),
            markdown("Steps of the prior", ["Pair", "", *map(str, PRIOR_STEPS)], lengths),
            markdown("Upside down", ["Fit on", "`joint`", "The prior's KL", "Both"], joints),
        ]
    )
