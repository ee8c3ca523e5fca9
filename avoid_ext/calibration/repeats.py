"""Tells which images of a stream only repeat an earlier one, as the frames of a video do."""

from collections.abc import Iterable

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from ..runtime.threads import own_threads

SIDE = 8
SAMPLE, REMEMBERED = 128, 512  # images
# Of the spacing: for any earlier image, for the one just before, and for how far a scene may move.
ANY, ADJACENT, SCENE = 0.4, 0.6, 2.0


def signatures(batches: Iterable[Tensor]) -> Tensor:
    """[N, SIDE * SIDE] on the CPU; a distance between two is an RMS in grey levels."""
    grey = (batch[:, batch.shape[1] // 2].cpu().float() for batch in batches)
    with own_threads():
        return torch.cat([functional.adaptive_avg_pool2d(x, SIDE).flatten(1) for x in grey]) / SIDE


def spacing(batches: Iterable[Tensor]) -> float:
    """The median distance from one independent normal image to the nearest of some others."""
    some = signatures(batches)[:SAMPLE].double()
    distances = torch.cdist(some, some).fill_diagonal_(torch.inf)
    return distances.amin(1).median().nan_to_num(posinf=0).item()


class Repeats:
    """Remembers the first image of each recent scene."""

    def __init__(self, spacing: float) -> None:
        self.spacing = spacing + 1e-3  # an exact copy's distance is not quite zero
        self.firsts = torch.empty(0, SIDE * SIDE, dtype=torch.float64, device="cpu")
        self.previous = self.scene = torch.full([SIDE * SIDE], torch.inf, device="cpu").double()

    def are_new(self, images: Tensor) -> NDArray[np.bool_]:
        """For `signatures` of the stream's next images."""
        with own_threads():
            parts = [self._are_new(x.double()) for x in images.split(REMEMBERED) if len(x)]
        return np.concatenate([np.empty(0, bool), *parts])

    def _are_new(self, images: Tensor) -> NDArray[np.bool_]:
        known = len(self.firsts)
        near = (torch.cdist(images, torch.cat([self.firsts, images])) <= ANY * self.spacing).numpy()
        steps = images.diff(dim=0, prepend=self.previous[None]).norm(dim=1)
        follows = (steps <= ADJACENT * self.spacing).tolist()
        is_first, scene = np.arange(known + len(images)) < known, self.scene
        for row, suspect in enumerate((near.sum(1) > 1).tolist()):
            if follows[row] and (images[row] - scene).norm() <= SCENE * self.spacing:
                continue
            is_first[known + row] = not (suspect and near[row, is_first].any())
            if row + 1 == len(images) or follows[row + 1]:
                scene = images[row]
        self.firsts = torch.cat([self.firsts, images])[torch.from_numpy(is_first)][-REMEMBERED:]
        self.previous, self.scene = images[-1], scene
        return is_first[known:]
