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
    """Joins the processes that torchrun started, if it started this one. They take the GPUs in
    turn."""
    if not distributed.is_torchelastic_launched():
        yield SINGLE_PROCESS, choose_device(device)
        return
    chosen, own_gpus = local_device(device)
    # If imported later, its default arguments would keep the group and Gloo's threads alive, and
    # those can abort the interpreter as it exits.
    importlib.import_module("torch.distributed.nn")
    # Gloo carries the group's small messages either way, so that they never wait for a GPU.
    with _stdout_to_stderr():
        distributed.init_process_group("cpu:gloo,cuda:nccl" if own_gpus else "gloo")
    yield ProcessGroup.default(), chosen
    distributed.destroy_process_group()


def local_device(device: str | None) -> tuple[torch.device, bool]:
    """This process's device, and whether no other has it, without which NCCL refuses to run.

    Gloo cannot average gradients on other accelerators, so those are not chosen unasked.
    """
    gpus = torch.cuda.device_count() if torch.cuda.is_available() else 0
    if not gpus or device not in (None, "cuda"):
        return choose_device(device or "cpu"), False
    torch.cuda.set_device(int(os.environ["LOCAL_RANK"]) % gpus)
    chosen = choose_device(device)
    return chosen, chosen.type == "cuda" and int(os.environ["LOCAL_WORLD_SIZE"]) <= gpus


@contextmanager
def _stdout_to_stderr() -> Iterator[None]:
    """Torch 2.10's Gloo announces its connections on stdout, where the CSV may go."""
    with open(os.dup(1), "wb") as stdout:
        os.dup2(2, 1)
        try:
            yield
        finally:
            os.dup2(stdout.fileno(), 1)
