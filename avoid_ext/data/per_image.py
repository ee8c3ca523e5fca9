"""A list with an item for each image, too large to hold all at once."""

from collections.abc import Callable, Sequence
from typing import Any, Generic, TypeVar

Item = TypeVar("Item")


class PerImage(Sequence[Item], Generic[Item]):
    """A list whose items are made when they are asked for, and are not kept."""

    def __init__(self, make: Callable[[int], Item], count: int) -> None:
        self._make, self._indices = make, range(count)

    def __len__(self) -> int:
        return len(self._indices)

    def __getitem__(self, index: Any) -> Any:
        chosen = self._indices[index]
        return list(map(self._make, chosen)) if isinstance(chosen, range) else self._make(chosen)
