"""Replays a scorer from a CUDA graph once it has seen a small batch's size often enough.

A small batch's time on a GPU goes into launching a hundred kernels, and a graph launches them as
one. Each graph is for one exact shape, so that it runs the same kernels as a plain call.
"""

import gc
import threading
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

Scorer = Callable[[Tensor], Tensor]

MOST_PIXELS = 1 << 18  # of a batch; larger ones keep a GPU busy as they are
PLAIN_CALLS = 2  # at each size, before it is worth a capture
MOST_GRAPHS = 8  # for each scorer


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
# one capture at a time, and graphs share their working memory.
_histories: WeakKeyDictionary[Scorer, _History] = WeakKeyDictionary()
_firsts: dict[torch.device, tuple[torch.cuda.Stream, torch.cuda.CUDAGraph]] = {}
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
    return scorer(images)


def _capture(scorer: Scorer, images: Tensor) -> _Graph | None:
    """The graph is kept only if it gives a plain call's scores, on images new to it."""
    wanted = scorer(images)  # this thread's libraries also set themselves up here
    try:
        # Torch 2.10 would leave inference tensors in the generator, and break a caller's captures.
        with torch.inference_mode(False), torch.cuda.device(images.device), _without_collections():
            captured = _record(scorer, torch.zeros_like(images))
        if torch.allclose(captured(images), wanted, rtol=1e-4, atol=1e-3):
            return captured
        reason = "its scores differ"
    except RuntimeError as error:
        reason = str(error)
    warnings.warn(f"scoring without a CUDA graph: {reason}", stacklevel=1)
    return None


def _record(scorer: Scorer, inputs: Tensor) -> _Graph:
    """A device's graphs share one stream and one pool of memory, which its first graph keeps alive.

    Nothing else runs on that stream, so its cuBLAS workspace comes from the pool too, and stays
    mapped when torch drops its workspaces. Torch hands the same few streams to everyone; those of
    high priority are seldom asked for.
    """
    stream, first = _firsts.get(inputs.device) or (torch.cuda.Stream(priority=-1), None)
    graph, pool = torch.cuda.CUDAGraph(), first.pool() if first else None
    with (
        torch.cuda.stream(stream),  # a failed capture does not restore the caller's
        torch.cuda.graph(graph, pool=pool, stream=stream, capture_error_mode="thread_local"),
    ):
        outputs = scorer(inputs)
    _firsts.setdefault(inputs.device, (stream, graph))
    return _Graph(graph, inputs, outputs)


@contextmanager
def _without_collections() -> Iterator[None]:
    """Destroying an old graph in the middle of a capture would spoil it."""
    with ExitStack() as restore:
        if gc.isenabled():
            restore.callback(gc.enable)
            gc.disable()
        yield
