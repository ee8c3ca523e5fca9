"""The embedded example: clothes from Fashion-MNIST as normal images, and four kinds of outlier.

The images are by Zalando Research; LICENSE in this folder has their terms and says which they are.
`plate` and `write_plates` draw camera images.
"""

from importlib.resources import files

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ..faults import apply_fault
from .plates import plate, write_plates

__all__ = ["clothes", "digits", "outliers", "plate", "write_plates"]


def clothes() -> tuple[Tensor, Tensor]:
    """Training and test images, uint8 [N, 1, 28, 28]."""
    with files(__name__).joinpath("fashion_mnist.npz").open("rb") as file, np.load(file) as arrays:
        return torch.from_numpy(arrays["train"])[:, None], torch.from_numpy(arrays["test"])[:, None]


def digits() -> Tensor:
    """scikit-learn's 8 x 8 handwritten digits, enlarged and framed as MNIST's are."""
    from sklearn.datasets import load_digits

    small = torch.from_numpy(load_digits().images[:, None] * (255 / 16))
    large = functional.interpolate(small, size=20, mode="bilinear")
    return functional.pad(large, (4, 4, 4, 4)).round().byte()


def outliers(test: Tensor) -> dict[str, Tensor]:
    made = {name: apply_fault(name, test) for name in ("upside down", "noise", "constant")}
    return {"digits": digits()[: len(test)], **made}
