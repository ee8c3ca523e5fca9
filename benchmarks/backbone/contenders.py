"""Each takes a list of PIL images, and returns a function from more of them to named scores.

Higher is more normal. "joint" is the contender's own score, and any others are its parts.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
from PIL import Image

from avoid_ext import Detector

Scorer = Callable[[list[Image.Image]], dict[str, np.ndarray]]
EPOCHS, CALIBRATION_IMAGES = 20, 40


def ours(backbone: str | None, precision: str, images: list[Image.Image]) -> Scorer:
    """PyOD sets no threshold on unseen images, so only a few go into ours."""
    order = np.random.default_rng(0).permutation(len(images))
    shuffled = [images[index] for index in order]
    detector = Detector(device="cpu", backbone=backbone, precision=precision, methods=())
    detector.fit(
        shuffled[CALIBRATION_IMAGES:], epochs=EPOCHS, calibration=shuffled[:CALIBRATION_IMAGES]
    )
    assert detector.precision == precision, "this processor has no bfloat16"

    def score(new):
        found = detector.detect(new)
        return {"joint": found.scores} | {name: -x for name, x in found.surprises.items()}

    return score


def pyod(images: list[Image.Image]) -> Scorer:
    """Its own preset for DINOv2-small: the class token's nearest neighbours."""
    from pyod.models.embedding import EmbeddingOD

    detector = EmbeddingOD.for_image("fast").fit([image.convert("RGB") for image in images])
    return lambda new: {"joint": -detector.decision_function([x.convert("RGB") for x in new])}


CONTENDERS = {
    "No backbone": partial(ours, None, "float32"),
    "DINOv2-small": partial(ours, "facebook/dinov2-small", "bfloat16"),
    "DINOv2-base": partial(ours, "facebook/dinov2-base", "bfloat16"),
    "PyOD": pyod,
}
