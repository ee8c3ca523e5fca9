"""Timing that survives a machine whose speed drifts: contenders take turns."""

import statistics
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache

import torch

Job = Callable[[], object]
TURN_SECONDS = 0.05
FEWEST_TURNS, SECONDS_OF_TURNS = 3, 0.8


def finished(job: Job) -> object:
    result = job()
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return result


def turn(job: Job) -> float:
    """The median seconds of the calls that fit a turn, so that a short job runs on warm caches."""
    durations: list[float] = []
    while sum(durations) < TURN_SECONDS:
        before = time.perf_counter()
        finished(job)
        durations.append(time.perf_counter() - before)
    return statistics.median(durations)


def in_turns(jobs: Mapping[str, Job]) -> dict[str, float]:
    """Each job's median seconds."""
    turns: list[list[float]] = []
    started = time.perf_counter()
    while len(turns) < FEWEST_TURNS or time.perf_counter() - started < SECONDS_OF_TURNS:
        turns.append([turn(job) for job in jobs.values()])
    return dict(zip(jobs, map(statistics.median, zip(*turns, strict=True)), strict=True))


def fastest(jobs: Mapping[str, Job]) -> str:
    """Runs each first, which is when it compiles."""
    for job in jobs.values():
        finished(job)
    return min(seconds := in_turns(jobs), key=seconds.get) if len(jobs) > 1 else next(iter(jobs))


@dataclass(frozen=True)
class Work:
    """What a job cannot avoid: arithmetic in matrix products, and bytes read or written."""

    flop: float = 0
    bytes: float = 0
    dtype: torch.dtype = torch.float32

    def probes(self, device: torch.device) -> dict[str, tuple[Job, float]]:
        """Jobs that run at the machine's limits, each with how many of it this work amounts to."""
        square, source, target = _operands(device, self.dtype)
        probes = {
            "products": (
                lambda: _product(square),
                self.flop / (2 * len(square) ** 3),
            ),
            "copying": (lambda: target.copy_(source), self.bytes / (2 * source.nbytes)),
        }
        return {name: probe for name, probe in probes.items() if probe[1]}


def _product(square: torch.Tensor) -> torch.Tensor:
    """On oneDNN. Torch gives float32 to MKL, which is far from the limit on AMD processors."""
    if square.is_cpu and torch.backends.mkldnn.is_available():
        return torch.ops.mkldnn._linear_pointwise(square, square, None, "none", [], "")
    return square @ square


@cache
def _operands(device: torch.device, dtype: torch.dtype) -> tuple[torch.Tensor, ...]:
    side, floats = (8192, 1 << 28) if device.type == "cuda" else (1024, 1 << 24)
    square = torch.randn(side, side, device=device).to(dtype)
    return square, *torch.ones(2, floats, device=device)
