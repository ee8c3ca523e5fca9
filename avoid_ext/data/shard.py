"""One process's part of an input that several read."""

import hashlib
from collections.abc import Iterable, Iterator

from .parts import Block, Part, names_of


class Shard:
    """Every `shards`-th batch, from batch number `own`. No other file is decoded."""

    def __init__(self, own: int, shards: int) -> None:
        self.own, self.shards = own, shards
        self._listing = hashlib.blake2b()

    def listing(self) -> bytes:
        """A digest of all that has gone by, equal for processes that were given the same input."""
        return self._listing.digest()

    def of(self, parts: Iterable[Part], batch_size: int) -> Iterator[Part]:
        position = 0
        for part in parts:
            names = names_of(part)
            self._listing.update(ascii([len(names), *names[:1]]).encode())
            for batch in range(
                position // batch_size, (position + len(names) - 1) // batch_size + 1
            ):
                if batch % self.shards == self.own:
                    first = batch * batch_size - position
                    cut = slice(max(first, 0), first + batch_size)
                    yield part.rows(cut) if isinstance(part, Block) else part
            position += len(names)
