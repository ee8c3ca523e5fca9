"""Each takes a list of PIL images, and returns a function from more of them to named scores.

Higher is more normal. The first score is the contender's own.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from anomalib.models import Patchcore
from PIL import Image
from pyod.models.embedding import EmbeddingOD
from torchvision.transforms.v2.functional import pil_to_tensor

from avoid_ext import Detector
from avoid_ext.models.pretrained import load_pretrained

Scorer = Callable[[list[Image.Image]], dict[str, np.ndarray]]
DINOV2, RESNET = "facebook/dinov2-small", "microsoft/resnet-50"
PATCHCORE_BACKBONE = "resnet50.a1_in1k"
EPOCHS, CALIBRATION_IMAGES = 20, 40
# anomalib keeps 10% by default, which takes ten times as long to choose, and to search.
CORESET = 0.01


def warm_up() -> None:
    """Downloads and imports, so that no contender's fit is charged for them."""
    for backbone in (DINOV2, RESNET):
        load_pretrained(backbone)
    Patchcore(PATCHCORE_BACKBONE)
    Detector().fit(torch.randint(256, (100, 1, 8, 8)), epochs=1)


def ours(backbone: str | None, precision: str, images: list[Image.Image]) -> Scorer:
    """The peers set no threshold on unseen images, so only a few go into ours."""
    order = np.random.default_rng(0).permutation(len(images))
    shuffled = [images[index] for index in order]
    detector = Detector(device="cpu", backbone=backbone, precision=precision).fit(
        shuffled[CALIBRATION_IMAGES:], epochs=EPOCHS, calibration=shuffled[:CALIBRATION_IMAGES]
    )
    assert detector.precision == precision, "this processor has no bfloat16"
    if backbone is None:
        return lambda new: {"": detector.score_samples(new)}
    primary = detector.scorer().fusion.total

    def score(new):
        """Through `detect`, maps and all, so that one pass of the backbone gives both scores."""
        found = detector.detect(new)
        alone = -primary(torch.from_numpy(found.findings.surprises))
        return {"": found.scores, ", backbone alone": alone.numpy()}

    return score


def pyod(images: list[Image.Image]) -> Scorer:
    """Its own preset for DINOv2-small: the class token's nearest neighbours."""
    detector = EmbeddingOD.for_image("fast").fit([image.convert("RGB") for image in images])
    return lambda new: {"": -detector.decision_function([image.convert("RGB") for image in new])}


def patchcore(images: list[Image.Image]) -> Scorer:
    """anomalib's model and preprocessing, on ResNet-50 at 224 pixels."""
    torch.manual_seed(0)
    transform = Patchcore.configure_pre_processor((224, 224)).transform
    model = Patchcore(PATCHCORE_BACKBONE, coreset_sampling_ratio=CORESET).model

    @torch.no_grad()
    def run(some):
        for first in range(0, len(some), 8):
            tensors = [pil_to_tensor(image.convert("RGB")) / 255 for image in some[first:][:8]]
            yield model(torch.stack([transform(tensor) for tensor in tensors]))

    model.train().feature_extractor.eval()
    list(run(images))
    model.subsample_embedding(CORESET)
    model.eval()
    return lambda new: {"": -torch.cat([batch.pred_score for batch in run(new)]).numpy()}


CONTENDERS = {
    "No backbone": partial(ours, None, "float32"),
    "DINOv2, bfloat16": partial(ours, DINOV2, "bfloat16"),
    "DINOv2": partial(ours, DINOV2, "float32"),
    "PyOD": pyod,
    "ResNet-50, bfloat16": partial(ours, RESNET, "bfloat16"),
    "ResNet-50": partial(ours, RESNET, "float32"),
    "PatchCore": patchcore,
}
