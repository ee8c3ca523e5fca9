"""Recognises images that a model has been fitted to, without keeping them."""

import hashlib

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ..data.subset import Subset

# Some repeats are innocent, such as a blank frame. A large training set leaves only a sample here.
MOST_REPEATS, MOST_REPEATED_SHARE = 3, 0.02
MOST_KEPT = 1 << 17  # a megabyte of them


def digests(images: Subset) -> Tensor:
    """int64, one for each image in order."""
    joined = b"".join(
        hashlib.blake2b(images.pixels[index].tobytes(), digest_size=8).digest()
        for index in images.indices
    )
    return torch.from_numpy(np.frombuffer(joined, "<i8").astype(np.int64))


def fingerprints(images: Subset, earlier: Tensor | None = None) -> Tensor:
    """int64, one for each different image, together with the `earlier` ones."""
    own = digests(images)
    different: Tensor = (own if earlier is None else torch.cat([earlier, own])).unique()
    return different


def are_known(images: Subset, known: Tensor | None) -> NDArray[np.bool_]:
    if known is None:
        return np.zeros(len(images), bool)
    return torch.isin(digests(images), known).numpy()


def refuse_if_known(images: Subset, known: Tensor, job: str) -> None:
    """`job` says what using them would do."""
    repeats = int(torch.isin(fingerprints(images), known).sum())
    if repeats > max(MOST_REPEATS, MOST_REPEATED_SHARE * len(images)):
        raise ValueError(
            f"the detector was fitted to at least {repeats} of these {len(images)} images, "
            f"and {job}; use new images"
        )
