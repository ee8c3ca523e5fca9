"""The one pass of a model over new images, from which every answer is made."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from avoid_kernels import has_kernel

from ..calibration.conformal import Scores
from ..data import Batch, Images, read_batches, read_whole
from ..data.names import join_names
from ..data.resident import resident_batches
from ..data.views import Size, luma
from ..evidence.joint import Explained
from ..models.protocol import is_fused
from ..runtime.chunks import joined
from ..runtime.cuda_graphs import replayed
from ..runtime.devices import limit_for, to_device
from ..runtime.threads import own_threads, thread_count
from ..scorers import FileComplexity
from .model import Model

BATCH_PIXELS = {"cpu": 1 << 20, "cuda": 1 << 22}


@dataclass(frozen=True)
class Findings:
    """What `joint` found in N images with its K kinds of evidence. See `Explained`."""

    surprises: NDArray[np.float32]  # [N, K]
    reasons: NDArray[np.int64]  # [N, K]
    maps: list[NDArray[np.float32]]  # each on its own grid


@dataclass(frozen=True)
class Measurements:
    names: Sequence[str]
    sizes: Sequence[Size]
    scores: Scores
    findings: Findings | None


def measure(
    model: Model, images: Images | Batch, method: str, *, explain: bool, cuda_graphs: bool = False
) -> Measurements:
    """Reads the images once. Without `explain`, it computes nothing but the scores."""
    scorer = model.scorer(method)
    # Neither shortcut suits another's network, which may wait for the GPU or keep tensors.
    vae, backbone = model.networks.vae, model.networks.backbone
    own = (vae is None or is_fused(vae)) and backbone is None
    replays = own and not model.preprocessing.areas and cuda_graphs
    replays = replays and not isinstance(getattr(scorer, "complexity", None), FileComplexity)
    names, sizes, scores, explained = [], list[Size](), list[Tensor](), list[Explained]()
    for batch in batches_for(model, images):
        names.append(batch.readable)
        sizes += batch.sizes
        for run in batch.runs:
            pixels = to_device(run, model.device)
            with torch.inference_mode(own), own_threads():
                if explain:
                    explained.append(Explained(*(x.cpu() for x in model.joint.explain(pixels))))
                if explain and scorer is model.joint:
                    scores.append(explained[-1].scores)
                    continue
                in_colour = pixels.shape[1] > model.preprocessing.channels
                if in_colour and scorer is not model.joint:
                    pixels = luma(pixels)
                graphed = replays and not in_colour and has_kernel(pixels)  # torch's SVD waits
                scores.append(replayed(scorer, pixels) if graphed else scorer(pixels))
    findings = _findings(explained) if explain else None
    return Measurements(join_names(names), sizes, joined(scores).cpu().numpy(), findings)


def batches_for(model: Model, images: Images | Batch) -> Iterator[Batch]:
    """At least one, if only an empty one."""
    if isinstance(images, Batch):
        yield images
        return
    shape, batch = model.preprocessing, None
    length = shape.batch_length(limit_for(model.device, BATCH_PIXELS))
    if shape.areas and length > 1:  # each thread takes whole camera images
        length *= thread_count()
    for batch in resident_batches(images, shape, length) or read_batches(
        images, shape, batch_size=length
    ):
        yield batch
    if batch is None:
        yield read_whole(np.empty(0), shape)


def _findings(parts: list[Explained]) -> Findings:
    return Findings(
        joined([part.surprises for part in parts]).numpy(),
        joined([part.reasons for part in parts]).numpy(),
        [one for part in parts for one in part.maps.numpy()],
    )
