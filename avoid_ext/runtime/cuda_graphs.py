"""Replays a function from a CUDA graph once it has seen a small batch's shape often enough.

A small batch's time on a GPU goes into launching its kernels, and a graph launches them as one.
Each graph is for one exact shape, so that it runs the same kernels as a plain call. A capture
forbids other threads to synchronise the device, so callers use this only when the user asks.
"""

import gc
import threading
import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

Function = Callable[..., Tensor]

DEVICE_TYPE = "cuda"
MOST_PIXELS = 1 << 18  # of a batch; larger ones keep a GPU busy as they are
PLAIN_CALLS = 2  # at each shape, before it is worth a capture
MOST_GRAPHS = 8  # for each function


class _Recorder:
    """A device's graphs share one stream and one pool of memory, which its first graph keeps alive.

    Nothing else runs on that stream, so its cuBLAS workspace comes from the pool too, and stays
    mapped when torch drops its workspaces. Torch hands the same few streams to everyone; those of
    high priority are seldom asked for.
    """

    def __init__(self, device: torch.device) -> None:
        self.device, self.failed = device, False
        self.stream = torch.cuda.Stream(device, priority=-1)
        self.pool, self.last_replay = torch.cuda.graph_pool_handle(), torch.cuda.Event()
        self.first: torch.cuda.CUDAGraph | None = None

    def record(self, function: Function, examples: Sequence[Tensor]) -> Function:
        # Torch 2.10 would leave inference tensors in the generator, and break a caller's captures.
        with torch.inference_mode(False), torch.cuda.device(self.device), _without_collections():
            inputs = [torch.zeros_like(example) for example in examples]
            try:
                graph, output = self._capture(lambda: function(*inputs), self.pool)
            except BaseException:
                self._clean_up()
                raise
        self.first = self.first or graph

        def replay(*given: Tensor) -> Tensor:
            stream = torch.cuda.current_stream(self.device)
            self.last_replay.wait(stream)  # it used the same memory, perhaps on another stream
            for static, values in zip(inputs, given, strict=True):
                static.copy_(values)
            graph.replay()
            result = output.clone()
            self.last_replay.record(stream)
            return result

        return replay

    def _capture(
        self, work: Callable[[], Tensor], pool: Any
    ) -> tuple[torch.cuda.CUDAGraph, Tensor]:
        graph = torch.cuda.CUDAGraph()
        with (
            torch.cuda.stream(self.stream),  # a failed capture does not restore the caller's
            torch.cuda.graph(graph, pool, self.stream, capture_error_mode="thread_local"),
        ):
            return graph, work()

    def _clean_up(self) -> None:
        """After a failure, older torch leaves its allocator and its generator capturing. The
        generator stops at the end of a capture that succeeds. The pool is not trusted again."""
        self.failed = True
        with suppress(RuntimeError):  # newer torch has done it
            torch._C._cuda_endAllocateToPool(self.device.index, self.pool)
        with suppress(RuntimeError):
            self._capture(lambda: torch.ones(1, device=self.device), None)


@dataclass
class _History:
    calls: Counter[torch.Size] = field(default_factory=Counter)
    graphs: dict[torch.Size, Function | None] = field(default_factory=dict)


# Kept apart from the scorers, which users copy and pickle. One lock serves all: a process can make
# one capture at a time, and graphs share their working memory.
_histories: WeakKeyDictionary[Function, _History] = WeakKeyDictionary()
_recorders: dict[torch.device, _Recorder] = {}
_lock = threading.Lock()


def replayed(function: Function, *inputs: Tensor, tolerance: float = 1e-4) -> Tensor:
    """`function(*inputs)`, for a function that never waits for the GPU. Elsewhere it is a plain
    call.

    The first input's shape must decide the others'. A graph is kept only if, on inputs new to it,
    it repeats a plain call to within `tolerance` of the largest value.
    """
    shape = inputs[0].shape
    if inputs[0].device.type == DEVICE_TYPE and 0 < shape[0] * shape[2:].numel() <= MOST_PIXELS:
        with _lock:
            history = _histories.setdefault(function, _History())
            history.calls[shape] += 1
            if history.calls[shape] == PLAIN_CALLS + 1 and len(history.graphs) < MOST_GRAPHS:
                history.graphs[shape] = _verified(function, inputs, tolerance)
            if graph := history.graphs.get(shape):
                return graph(*inputs)
    return function(*inputs)


def _verified(function: Function, inputs: Sequence[Tensor], tolerance: float) -> Function | None:
    if (device := inputs[0].device) not in _recorders:
        _recorders[device] = _Recorder(device)
    if _recorders[device].failed:
        return None
    wanted = function(*inputs)  # this thread's libraries also set themselves up here
    try:
        graph = _recorders[device].record(function, inputs)
        if (graph(*inputs) - wanted).abs().max() <= tolerance * (1 + wanted.abs().max()):
            return graph
        reason = "its results differ"
    except RuntimeError as error:
        reason = str(error)
    warnings.warn(f"running without a CUDA graph: {reason}", stacklevel=1)
    return None


@contextmanager
def _without_collections() -> Iterator[None]:
    """Destroying an old graph in the middle of a capture would spoil it."""
    with ExitStack() as restore:
        if gc.isenabled():
            restore.callback(gc.enable)
            gc.disable()
        yield
