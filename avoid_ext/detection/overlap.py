"""Keeps images that a model was fitted to out of a test."""

from itertools import compress, groupby

import torch

from ..calibration.fingerprints import are_known, refuse_if_known
from ..data import Batch
from ..data.subset import Subset
from ..data.views import luma, view
from .model import Model


def unseen(model: Model, batch: Batch) -> Batch:
    """The batch without them. It is refused if the model knows only a sample of its images."""
    channels = model.preprocessing.channels
    runs = [luma(run) if run.shape[1] > channels else run for run in batch.runs]
    images = Subset.of(torch.cat([view(run, model.size) for run in runs]))
    if "all" not in model.known:
        for part in ("vae", "joint"):
            refuse_if_known(images, model.known[part], "testing on them would flatter it")
    new = ~are_known(
        images, torch.cat([x for name, x in model.known.items() if name != "calibration"])
    )
    if new.all():
        return batch
    kept = groupby(compress(batch.images, new), torch.Tensor.size)
    runs = [torch.stack([*run]) for _, run in kept] or [batch.runs[0][:0]]
    return Batch(runs, list(compress(batch.readable, new)), {}, list(compress(batch.sizes, new)))
