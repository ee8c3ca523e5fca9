"""The features of a fit's images, each computed once."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterator

import torch
from torch import Tensor

from ..data.subset import Subset
from ..data.tensor_list import TensorList
from ..runtime.chunks import chunks
from ..runtime.progress import progress_bar
from .base import Extractor, Features, extract
from .framing import Framing

BATCH = 256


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
        self._maps: dict[str, TensorList] = defaultdict(TensorList)

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, name: str) -> Tensor:
        """A feature that is one vector for each image, [N, F]."""
        self._compute(name)
        return self._vectors[name]

    def maps(self, name: str) -> TensorList:
        """A feature map [rows, columns, ...] for each of the first images."""
        self._compute(name)
        return self._maps[name]

    def batches(self, names: Collection[str]) -> Iterator[Features]:
        """The named features, on the images' device, for as many images as have them all."""
        for name in names:
            self._compute(name)
        stores: dict[str, Tensor | TensorList] = {**self._vectors, **self._maps}
        count = min(len(stores[name]) for name in names)
        for first in range(0, count, BATCH):
            rows = range(first, min(first + BATCH, count))
            yield {name: self._rows(name, rows).to(self.images.device) for name in names}

    def _rows(self, name: str, rows: range) -> Tensor:
        if name in self._vectors:
            return self._vectors[name][rows.start : rows.stop]
        return torch.stack([self._maps[name][row] for row in rows])

    @torch.no_grad()
    def _compute(self, wanted: str) -> None:
        if wanted not in self._waiting:
            return
        extractor, count = self._waiting[wanted]
        vectors: dict[str, list[Tensor]] = {}
        for features in self._extracted(extractor, self.images.select(slice(count))):
            for name, values in features.items():
                if not values.isfinite().all():
                    raise ValueError(f"some normal images give NaN or infinity as their {name}")
                if values.dim() == 2:
                    vectors.setdefault(name, []).append(values.cpu())
                elif self._maps[name].nbytes < self._most_bytes:
                    self._maps[name].extend(values.cpu().contiguous())
        self._vectors |= {name: torch.cat(parts) for name, parts in vectors.items()}
        for name in extractor.provides:
            del self._waiting[name]

    def _extracted(self, extractor: Extractor, images: Subset) -> Iterator[Features]:
        with progress_bar() as bar:
            task = bar.add_task("Extracting features", total=len(images))
            for batch in images.view_batches():
                for chunk in chunks(batch, extractor.chunk_length(batch)):
                    yield extract([extractor], self._framing(chunk))
                    bar.advance(task, len(chunk))
