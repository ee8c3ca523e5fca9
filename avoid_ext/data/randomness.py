"""Keep the caller's random state: even an unshuffled DataLoader draws a seed when it starts."""

import random
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import numpy as np
import torch

Item = TypeVar("Item")


def _get_state() -> tuple[Any, Any, torch.Tensor]:
    return random.getstate(), np.random.get_state(), torch.get_rng_state()


def _set_state(state: tuple[Any, Any, torch.Tensor]) -> None:
    random.setstate(state[0])
    np.random.set_state(state[1])
    torch.set_rng_state(state[2])


@contextmanager
def kept_random_state() -> Iterator[None]:
    """Restore the global generators of Python, NumPy and torch's CPU on leaving."""
    state = _get_state()
    try:
        yield
    finally:
        _set_state(state)


def with_own_random_state(items: Iterator[Item]) -> Iterator[Item]:
    """Run an iterator on a copy of the global generators that carries on from item to item."""
    state = _get_state()
    while True:
        with kept_random_state():
            _set_state(state)
            try:
                item = next(items)
            except StopIteration:
                return
            state = _get_state()
        yield item
