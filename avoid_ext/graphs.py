"""Replays a scorer from a CUDA graph once it has seen a small batch's size often enough.

A small batch's time on a GPU goes into launching a hundred kernels, and a graph launches them as
one. Each graph is for one exact shape, so that it runs the same kernels as a plain call.
"""

import threading
import warnings
from collections import Counter
from dataclasses import dataclass, field
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

from .scorers import Scorer

MOST_PIXELS = 1 << 18  # of a batch; larger ones keep a GPU busy as they are
PLAIN_CALLS = 2  # at each size, before it is worth a capture
MOST_GRAPHS = 8  # for each scorer; a graph keeps its working memory


@dataclass(frozen=True)
class _Graph:
    graph: torch.cuda.CUDAGraph
    images: Tensor
    scores: Tensor

    def __call__(self, images: Tensor) -> Tensor:
        self.images.copy_(images)
        self.graph.replay()
        scores = self.scores.clone()
        torch.cuda.current_stream(images.device).synchronize()  # before another thread's turn
        return scores


@dataclass
class _History:
    calls: Counter[int] = field(default_factory=Counter)
    graphs: dict[int, _Graph | None] = field(default_factory=dict)


# Kept apart from the scorers, which users copy and pickle. One lock serves all: a process can make
# one capture at a time, and graphs may share cuBLAS's workspace.
_histories: WeakKeyDictionary[Scorer, _History] = WeakKeyDictionary()
_lock = threading.Lock()


def replayed(scorer: Scorer, images: Tensor) -> Tensor:
    """`scorer(images)`, for images on a GPU and a scorer that never waits for it."""
    size = len(images)
    if 0 < size * images.shape[2:].numel() <= MOST_PIXELS:
        with _lock:
            history = _histories.setdefault(scorer, _History())
            history.calls[size] += 1
            if history.calls[size] == PLAIN_CALLS + 1 and len(history.graphs) < MOST_GRAPHS:
                history.graphs[size] = _capture(scorer, images)
            if graph := history.graphs.get(size):
                return graph(images)
    scores: Tensor = scorer(images)
    return scores


def _capture(scorer: Scorer, images: Tensor) -> _Graph | None:
    """The graph is kept only if it gives a plain call's scores, on images new to it."""
    graph, inputs = torch.cuda.CUDAGraph(), torch.zeros_like(images)
    try:
        with torch.cuda.device(images.device):
            # Torch hands the same few streams to everyone; those of high priority are seldom used.
            stream = torch.cuda.Stream(priority=-1)
            stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(stream):  # the libraries set themselves up for each stream
                wanted = scorer(images)
            with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
                outputs = scorer(inputs)
        captured = _Graph(graph, inputs, outputs)
        if torch.allclose(captured(images), wanted, rtol=1e-4, atol=1e-3):
            return captured
        reason = "its scores differ"
    except RuntimeError as error:
        reason = str(error)
    warnings.warn(f"scoring without a CUDA graph: {reason}", stacklevel=1)
    return None
