"""Some of the training images, by index, so that no split copies them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby, islice
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ..runtime.devices import to_device
from ..runtime.process_group import SINGLE_PROCESS, ProcessGroup
from ..runtime.threads import own_threads
from .batches import read_batches
from .names import join_names
from .parts import Origin
from .pixels import as_tensor, colour_range, with_channels
from .records import Images, Preprocessing
from .tensor_list import TensorList
from .views import Size, view

PIXELS_PER_PASS = 1 << 20
GPU_SHARE = 0.25  # of its free memory


@dataclass(frozen=True)
class Subset:
    """`pixels[indices]`, delivered to `device`. `pixels` is uint8 [N, C, H, W], perhaps on disk.

    Where images are read larger than the VAE sees them, `pixels` holds their thumbnails, and
    `views` the images as they were read. Several `processes` share the work of `map`.
    """

    pixels: NDArray[Any]
    indices: NDArray[np.intp]
    device: torch.device
    views: TensorList | None = None
    processes: ProcessGroup = SINGLE_PROCESS

    @classmethod
    def of(cls, pixels: NDArray[Any] | Tensor, device: torch.device | str = "cpu") -> "Subset":
        """All of the images."""
        values = pixels.cpu() if isinstance(pixels, Tensor) else pixels
        return cls(np.asarray(values), np.arange(len(pixels)), torch.device(device))

    @classmethod
    def of_views(
        cls, views: TensorList, channels: int, size: Size, device: torch.device
    ) -> "Subset":
        """All of the images, each uint8 [1 or 3, H, W], with thumbnails of `size`."""
        pixels = np.empty((len(views), channels, *size), np.uint8)
        images, filled = cls(pixels, np.arange(len(views)), device, views), 0
        for batch in images.view_batches():
            pixels[filled : filled + len(batch)] = with_channels(
                view(batch, size).cpu().numpy(), channels
            )
            filled += len(batch)
        return images

    @classmethod
    def read(
        cls, images: Images, preprocessing: Preprocessing, size: Size, device: torch.device
    ) -> tuple["Subset", Sequence[str], list[Origin | None]]:
        """Images for a model whose thumbnails have `size`, with their names and origins."""
        views, names, origins = TensorList(), [], list[Origin | None]()
        for batch in read_batches(images, preprocessing):
            views.extend(batch.images)
            names.append(batch.names)
            origins += batch.origins
        subset = cls.of_views(views, preprocessing.channels, size, device)
        return subset, join_names(names), origins

    def __len__(self) -> int:
        return len(self.indices)

    def select(self, positions: NDArray[Any] | slice) -> "Subset":
        return replace(self, indices=self.indices[positions])

    def load(self) -> Tensor:
        return to_device(
            torch.from_numpy(np.ascontiguousarray(self.pixels[self.indices])), self.device
        )

    def loader(self) -> Callable[[Tensor], Tensor]:
        """Positions, on the CPU -> those images. A GPU with room to spare keeps them all."""
        size = len(self) * self.pixels[0].size
        if self.device.type != "cuda" or size > GPU_SHARE * torch.cuda.mem_get_info(self.device)[0]:
            return lambda positions: self.select(positions.numpy()).load()
        images = torch.cat(list(self.batches()))
        return lambda positions: images[to_device(positions, self.device)]

    def batches(self) -> Iterator[Tensor]:
        step = PIXELS_PER_PASS // (self.pixels.shape[2] * self.pixels.shape[3])
        for first in range(0, len(self), step):
            yield self.select(slice(first, first + step)).load()

    def each_view(self) -> Iterator[Tensor]:
        """The images as they were read, uint8 [C, H, W] on the CPU. Any colour is kept."""
        for index in self.indices.tolist():
            image = self.pixels[index] if self.views is None else self.views[index].numpy()
            if len(image) != self.pixels.shape[1] and colour_range(image[None]) <= 1:
                image = with_channels(image[None], self.pixels.shape[1])[0]
            yield as_tensor(image)

    def view_batches(self) -> Iterator[Tensor]:
        """The same on the device, a few images of one size at a time."""
        if self.views is None:
            yield from self.batches()
            return
        for shape, run in groupby(self.each_view(), lambda image: image.shape):
            while some := list(islice(run, max(1, PIXELS_PER_PASS // shape[1:].numel()))):
                yield to_device(torch.stack(some), self.device)

    @torch.no_grad()
    def map(self, function: Callable[[Tensor], Tensor], *, views: bool = False) -> Tensor:
        """`function(self.load())`, or of the views, holding a part of the images at a time."""
        group = self.processes if len(self) >= self.processes.size else SINGLE_PROCESS
        own = replace(self, indices=np.array_split(self.indices, group.size)[group.rank])
        with own_threads():
            results = torch.cat(list(map(function, own.view_batches() if views else own.batches())))
            if group.size == 1:
                return results
            return torch.cat(group.gather(results.cpu())).to(results.device)
