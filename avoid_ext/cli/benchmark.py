"""Checks and times the kernels and the detector beside stock PyTorch, for a bug report."""

import platform
import time
from collections.abc import Callable, Iterator
from copy import copy
from functools import partial
from statistics import median

import numpy as np
import torch

from avoid_kernels import library, references_only
from avoid_kernels.dispatch import kernels_run_on, why_no_kernels
from avoid_kernels.self_check import cases, converted, kernel_faults

from ..detector import Detector
from ..runtime.devices import choose_device, limit_for
from ..runtime.threads import own_threads, thread_count
from ..scorers.base import scoring

SIDE, TRAINING_IMAGES = 32, 300
BATCH = {"cpu": 64, "cuda": 1024}
SECONDS = 0.1  # for each timing, after one call to warm up
PROMISE = 1e-3  # of the scores' standard deviation

Row = tuple[str, str, float | None, float]  # what, its check, our seconds and stock PyTorch's


def benchmark(device: torch.device) -> str:
    """A Markdown table. Stock PyTorch is the ops' reference implementations, not compiled."""
    device = choose_device(device)
    name = torch.cuda.get_device_name(device) if device.type == "cuda" else platform.machine()
    usable = kernels_run_on(device)
    lines = [
        f"{device} ({name}), torch {torch.__version__}, kernels {library.source_hash}, "
        f"{library.instruction_set()}, one thread of {thread_count()}",
        *([] if usable else [f"The kernels are not in use: {why_no_kernels(device)}."]),
        "",
        "| Work | Check | avoid_ext, ms | Stock PyTorch, ms | Speed-up |",
        "|---|---|--:|--:|--:|",
    ]
    with own_threads(1):  # for both sides, since torch has no more inside our calls
        rows = [*_kernels(device, usable), *_detector(device)]
    for work, check, ours, stock in rows:
        own, ratio = (f"{1e3 * ours:.3f}", f"{stock / ours:.1f}x") if ours else ("", "")
        lines.append(f"| {work} | {check} | {own} | {1e3 * stock:.3f} | {ratio} |")
    return "\n".join(lines)


def _kernels(device: torch.device, usable: bool) -> Iterator[Row]:
    faults = {} if library.why_not_built_for(device) else kernel_faults(device)
    batch = limit_for(device, BATCH)
    for name, (kernel, _, arguments) in cases(device, batch, (SIDE, SIDE)).items():
        call = partial(kernel, *converted(arguments, lambda tensor: tensor.to(device)))
        check = (faults[name] or "ok") if faults else "no kernel"
        with scoring(device):
            ours = _seconds(call, device) if usable and check == "ok" else None
            with references_only():
                stock = _seconds(call, device)
        yield f"{name}, batch of {batch}", check, ours, stock


def _detector(device: torch.device) -> Iterator[Row]:
    """The check is how far the scores lie from those of stock PyTorch on the same device."""
    batch = limit_for(device, BATCH)
    images = _pictures(TRAINING_IMAGES + batch)
    plain = Detector(device=device, backbone=None).fit(images[:TRAINING_IMAGES], epochs=1)
    graphed, new = copy(plain), images[TRAINING_IMAGES:].to(device)
    graphed.cuda_graphs = True
    for method in ("joint", "avoid"):
        with references_only():
            wanted = plain.score_samples(new, method)
        for detector, count in [(plain, batch), (plain, 1), *[(graphed, 1)] * new.is_cuda]:
            score = partial(detector.score_samples, new[:count], method)
            for _ in range(3 * detector.cuda_graphs):
                score()
            ours = _seconds(score, device)
            # A rank that lies at the tolerance may round either way, so a few images are let off.
            error = np.quantile(np.abs(score() - wanted[:count]), 0.95) / wanted.std()
            with references_only():
                stock = _seconds(score, device)
            work = f"{method}, batch of {count}" + ", CUDA graph" * detector.cuda_graphs
            yield work, f"{'ok' if error <= PROMISE else 'WRONG'}, {error:.0e} SD", ours, stock


def _pictures(count: int) -> torch.Tensor:
    """Smooth colours under noise of varied strength, uint8 [count, 3, SIDE, SIDE]."""
    random = np.random.default_rng(0)
    walks = random.normal(size=(count, 3, SIDE, SIDE)).cumsum(2).cumsum(3)
    noise = random.normal(size=walks.shape) * random.uniform(1, 8, (count, 1, 1, 1))
    return torch.from_numpy((128 + 2 * walks + noise).clip(0, 255).astype(np.uint8))


def _seconds(call: Callable[[], object], device: torch.device) -> float:
    durations: list[float] = []
    while len(durations) < 2 or sum(durations[1:]) < SECONDS:
        before = time.perf_counter()
        call()
        torch.empty(1, device=device).cpu()  # waits for the device
        durations.append(time.perf_counter() - before)
    return median(durations[1:])
