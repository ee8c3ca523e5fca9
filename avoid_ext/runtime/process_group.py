"""The processes that share one job under torchrun. A lone process is a group of one."""

import importlib
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import takewhile
from typing import Any, Self, TypeVar

import torch
from torch import distributed

from avoid_kernels import library

from .devices import choose_device

Value = TypeVar("Value")


@dataclass(frozen=True)
class ProcessGroup:
    """Every process must make the same calls in the same order."""

    rank: int = 0
    size: int = 1

    @classmethod
    def default(cls) -> Self:
        if not distributed.is_initialized():
            raise ValueError("distributed=True needs torch.distributed.init_process_group() first")
        return cls(distributed.get_rank(), distributed.get_world_size())

    @property
    def is_rank_zero(self) -> bool:
        return self.rank == 0

    def broadcast(self, value: Value) -> Value:
        """Rank 0's value."""
        values = [value]
        if self.size > 1:
            distributed.broadcast_object_list(values, src=0)
        return values[0]

    def gather(self, value: Value) -> list[Value]:
        """Every process's value, in order of rank."""
        values: list[Any] = [value] * self.size
        if self.size > 1:
            distributed.all_gather_object(values, value)
        return values

    def in_turn(self, own: Iterator[Value]) -> Iterator[Value]:
        """One item from each process in order of rank, again and again until one has none."""
        while True:
            items: list[Any] = self.gather(next(own, None))
            yield from takewhile(lambda item: item is not None, items)
            if items[-1] is None:
                return


SINGLE_PROCESS = ProcessGroup()


@contextmanager
def launched(device: str | None) -> Iterator[tuple[ProcessGroup, torch.device]]:
    """Joins the processes that torchrun started, if it started this one. Each takes its own GPU."""
    if not distributed.is_torchelastic_launched():
        yield SINGLE_PROCESS, choose_device(device)
        return
    local = f"cuda:{os.environ['LOCAL_RANK']}"
    on_gpu = device == "cuda" or (device is None and not library.why_no_cuda())
    chosen = choose_device(local if on_gpu else device)
    if chosen.type == "cuda":
        if not on_gpu:
            raise ValueError(f"under torchrun each process takes its own GPU, not {device}")
        torch.cuda.set_device(chosen)
    # If imported later, its default arguments would keep the group and Gloo's threads alive, and
    # those can abort the interpreter as it exits.
    importlib.import_module("torch.distributed.nn")
    # Gloo carries the group's small messages either way, so that they never wait for a GPU.
    with _stdout_to_stderr():
        distributed.init_process_group("gloo" if chosen.type == "cpu" else "cpu:gloo,cuda:nccl")
    yield ProcessGroup.default(), chosen
    distributed.destroy_process_group()


@contextmanager
def _stdout_to_stderr() -> Iterator[None]:
    """Torch 2.10's Gloo announces its connections on stdout, where the CSV may go."""
    with open(os.dup(1), "wb") as stdout:
        os.dup2(2, 1)
        try:
            yield
        finally:
            os.dup2(stdout.fileno(), 1)
