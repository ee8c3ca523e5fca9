"""The features of a fit's images, each computed once."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import partial
from itertools import groupby, islice

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ..data.per_image import PerImage
from ..data.subset import Subset
from ..data.tensor_list import TensorList
from ..runtime.chunks import chunks, joined, map_chunks
from ..runtime.progress import progress_bar
from ..runtime.threads import spread, thread_count
from .base import Extractor, Features, extract
from .framing import Framing

BATCH, BATCH_VALUES = 256, 1 << 21


class FeatureCache:
    """An extractor runs when one of its features is first asked for, and all stay on the CPU.

    Feature maps are far larger than vectors. They wait in a temporary file, and those of later
    images are dropped once it holds `most_bytes`.

    Args:
        extractors: each with the number of the first images that it is to see.
        groups: [N]; images of one group are not independent of each other.
    """

    def __init__(
        self,
        extractors: dict[Extractor, int],
        framing: Framing,
        images: Subset,
        groups: Tensor,
        most_bytes: float = math.inf,
    ) -> None:
        self.images, self.groups = images, groups
        self._framing, self._most_bytes = framing, most_bytes
        self._waiting = {name: pair for pair in extractors.items() for name in pair[0].provides}
        self._vectors: Features = {}
        self._maps: dict[str, Sequence[Tensor]] = {}

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, name: str) -> Tensor:
        """A feature that is one vector for each image, [N, F]."""
        self._compute(name)
        return self._vectors[name]

    def maps(self, name: str) -> Sequence[Tensor]:
        """A feature map [rows, columns, ...] for each of the first images."""
        self._compute(name)
        return self._maps[name]

    def are_vectors(self, names: Iterable[str]) -> list[str]:
        """Those of the features that are one vector for each image."""
        return [name for name in names if isinstance(self._stored(name), Tensor)]

    def select(self, rows: NDArray[np.intp]) -> "FeatureCache":
        """Some of the images, with no further pass. Every extractor must have seen them all."""
        for name in list(self._waiting):
            self._compute(name)
        some = FeatureCache({}, self._framing, self.images.select(rows), self.groups[rows])
        some._vectors = {name: values[rows] for name, values in self._vectors.items()}
        for name, maps in self._maps.items():
            some._maps[name] = PerImage(partial(_item, maps, rows), len(rows))
        return some

    def batches(self, names: Collection[str]) -> Iterator[Features]:
        """The named features, on the images' device, for as many images as have them all."""
        stores = {name: self._stored(name) for name in names}
        maps = [name for name in names if name in self._maps]
        rows = (
            (row, [stores[name][row] for name in maps])
            for row in range(min(map(len, stores.values())))
        )
        for shapes, run in groupby(rows, lambda row: [one.shape for one in row[1]]):
            length = max(1, min(BATCH, BATCH_VALUES // (1 + sum(map(math.prod, shapes)))))
            while some := list(islice(run, length)):
                span = slice(some[0][0], some[-1][0] + 1)
                batch = {name: self._vectors[name][span] for name in names if name not in maps}
                batch |= {
                    name: torch.stack([x[at] for _, x in some]) for at, name in enumerate(maps)
                }
                yield {name: values.to(self.images.device) for name, values in batch.items()}

    def _stored(self, name: str) -> Tensor | Sequence[Tensor]:
        self._compute(name)
        return self._vectors[name] if name in self._vectors else self._maps[name]

    @torch.no_grad()
    def _compute(self, wanted: str) -> None:
        if wanted not in self._waiting:
            return
        extractor, count = self._waiting[wanted]
        vectors: dict[str, list[Tensor]] = {}
        maps: dict[str, TensorList] = defaultdict(TensorList)
        for features in self._extracted(extractor, self.images.select(slice(count))):
            for name, values in features.items():
                if not values.isfinite().all():
                    raise ValueError(f"some normal images give NaN or infinity as their {name}")
                if values.dim() == 2:
                    vectors.setdefault(name, []).append(values)
                elif maps[name].nbytes < self._most_bytes:
                    maps[name].extend(values.contiguous())
        self._vectors |= {name: torch.cat(parts) for name, parts in vectors.items()}
        self._maps |= maps
        for name in extractor.provides:
            del self._waiting[name]

    def _extracted(self, extractor: Extractor, images: Subset) -> Iterator[Features]:
        """On the CPU, in order. Several processes take the chunks in turn."""

        def of_piece(piece: Tensor) -> Features:
            return extract([extractor], self._framing(piece), images.pixels.shape[1])

        def of_chunk(chunk: Tensor) -> Features:
            pieces = map_chunks(of_piece, chunk, len(chunk), shared=False)  # one, given the memory
            return {name: joined([x[name].cpu() for x in pieces]) for name in pieces[0]}

        def own_share() -> Iterator[Features]:
            parts = (y for x in images.view_batches() for y in chunks(x, extractor.chunk_length(x)))
            own = islice(parts, images.processes.rank, None, images.processes.size)
            at_once = 4 * thread_count() if extractor.is_reentrant else 1
            while some := list(islice(own, at_once)):
                yield from spread(of_chunk, some, some[0])

        with progress_bar(hide=not images.processes.is_rank_zero) as bar:
            task = bar.add_task("Extracting features", total=len(images))
            for features in images.processes.in_turn(own_share()):
                yield features
                bar.advance(task, len(features[extractor.provides[0]]))


def _item(maps: Sequence[Tensor], rows: NDArray[np.intp], index: int) -> Tensor:
    return maps[int(rows[index])]
