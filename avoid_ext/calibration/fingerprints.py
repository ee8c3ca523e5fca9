"""Recognises images that a model has been fitted to, without keeping them."""

import hashlib

import numpy as np
import torch
from torch import Tensor

from ..data.subset import Subset

# Some repeats are innocent, such as a blank frame. A large training set leaves only a sample here.
MOST_REPEATS, MOST_REPEATED_SHARE = 3, 0.02


def fingerprints(images: Subset) -> Tensor:
    """int64, one for each different image."""
    digests = {
        hashlib.blake2b(images.pixels[index].tobytes(), digest_size=8).digest()
        for index in images.indices
    }
    return torch.from_numpy(np.frombuffer(b"".join(sorted(digests)), "<i8").astype(np.int64))


def refuse_if_known(images: Subset, known: Tensor) -> None:
    repeats = int(torch.isin(fingerprints(images), known).sum())
    if repeats > max(MOST_REPEATS, MOST_REPEATED_SHARE * len(images)):
        raise ValueError(
            f"the detector was fitted to at least {repeats} of these {len(images)} images, "
            "and calibrating on them would raise the false-alarm rate; use new normal images"
        )
