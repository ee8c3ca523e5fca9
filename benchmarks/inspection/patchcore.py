"""anomalib's PatchCore at its defaults: a wide ResNet-50 at 256 x 256 and a 10% coreset.

Its network, projection, scores and maps are anomalib's own code. Two steps would take hours on a
CPU, and are given faster forms with the same result: the greedy loop, which `check_coreset`
compares with anomalib's, and the float32 product of the search.
"""

from collections.abc import Callable, Iterable
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import torch
from anomalib.data.utils import read_image
from anomalib.metrics import AUPRO
from anomalib.models import Patchcore
from anomalib.models.components import KCenterGreedy
from torch.overrides import TorchFunctionMode

from avoid_ext.evidence.estimators.coreset import greedy_coreset


class FastProducts(TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        if function is torch.matmul and args[0].dim() == args[1].dim() == 2:
            return torch.ops.mkldnn._linear_pointwise(args[0], args[1].T, None, "none", [], "")
        return function(*args, **kwargs or {})


def check_coreset(embedding: torch.Tensor) -> None:
    sampler = KCenterGreedy(embedding, 0.1)
    theirs = sampler.select_coreset_idxs()
    ours = greedy_coreset(sampler.features, len(theirs), theirs[0]).tolist()
    assert len(set(ours) & set(theirs)) >= 0.99 * len(theirs), "rounding may break a few ties"


def with_fast_products(function: Callable) -> Callable:
    def run(*arguments):
        with FastProducts():
            return function(*arguments)

    return run


@torch.no_grad()
def fit(images: Iterable[torch.Tensor]) -> tuple[torch.nn.Module, Callable]:
    """From floats [3, H, W]. Returns the model, and the transform that its input needs."""
    torch.manual_seed(0)
    peer = Patchcore()
    model, transform = peer.model, peer.pre_processor.transform
    model.train().feature_extractor.eval()
    embedding = torch.cat([model(transform(image)[None]) for image in images])
    model.embedding_store.clear()
    check_coreset(embedding[:4096])
    sampler = KCenterGreedy(embedding, peer.coreset_sampling_ratio)
    projected = sampler.model.fit(embedding).transform(embedding)
    first = int(torch.randint(len(embedding), ()))
    model.memory_bank = embedding[greedy_coreset(projected, sampler.coreset_size, first)]
    return model.eval(), transform


@torch.no_grad()
def run(train: list[Path], test: list[Path]) -> tuple[np.ndarray, np.ndarray]:
    """The test images' scores, higher for more normal ones, and their maps."""
    model, transform = fit(read_image(path, as_tensor=True) for path in train)
    with FastProducts():
        found = [model(transform(read_image(path, as_tensor=True))[None]) for path in test]
    scores = -torch.cat([one.pred_score for one in found])
    return scores.numpy(), torch.cat([one.anomaly_map[:, 0] for one in found]).numpy()


def aupro(maps: list[np.ndarray], truths: list[np.ndarray]) -> float:
    """anomalib's, in percent, for maps and masks of one size."""
    metric = AUPRO(fields=["anomaly_map", "gt_mask"])
    metric.update(
        SimpleNamespace(
            anomaly_map=torch.from_numpy(np.stack(maps)), gt_mask=torch.from_numpy(np.stack(truths))
        )
    )
    return 100 * float(metric.compute())
