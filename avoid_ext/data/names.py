"""Names for images that have no file of their own."""

from collections.abc import Sequence
from itertools import pairwise
from typing import overload


class Numbered(Sequence[str]):
    """Names such as "train.npz[17]", or "17" with no label, made only when asked for."""

    __slots__ = ("label", "numbers")

    def __init__(self, label: str, numbers: range) -> None:
        self.label = label
        self.numbers = numbers

    def __len__(self) -> int:
        return len(self.numbers)

    @overload
    def __getitem__(self, index: int) -> str: ...
    @overload
    def __getitem__(self, index: slice) -> "Numbered": ...
    def __getitem__(self, index: int | slice) -> "str | Numbered":
        if isinstance(index, slice):
            return Numbered(self.label, self.numbers[index])
        number = self.numbers[index]
        return f"{self.label}[{number}]" if self.label else str(number)

    def __repr__(self) -> str:
        return f"Numbered({self.label!r}, {self.numbers})"


def join_names(runs: Sequence[Sequence[str]]) -> Sequence[str]:
    """Concatenate runs of names, staying lazy where they count on from one another."""
    if len(runs) == 1:
        return runs[0]
    numbered = [run for run in runs if isinstance(run, Numbered)]
    if 0 < len(numbered) == len(runs) and all(
        one.label == other.label and one.numbers.stop == other.numbers.start
        for one, other in pairwise(numbered)
    ):
        first, last = numbered[0], numbered[-1]
        return Numbered(first.label, range(first.numbers.start, last.numbers.stop))
    return [name for run in runs for name in run]
