"""Outliers made from normal images. Each function maps uint8 [N, C, H, W] to the same."""

from collections.abc import Callable

import torch
from torch import Tensor

from .data.tolerance import recompressed

Fault = Callable[[Tensor, torch.Generator], Tensor]


def _to_bytes(values: Tensor) -> Tensor:
    return values.round().clamp(0, 255).byte()


def constant(images: Tensor, generator: torch.Generator) -> Tensor:
    """One random colour an image."""
    colours = torch.randint(256, (*images.shape[:2], 1, 1), generator=generator)
    return colours.byte().expand_as(images).contiguous()


def noise(images: Tensor, generator: torch.Generator) -> Tensor:
    """Uniformly random pixels."""
    return torch.randint(256, images.shape, generator=generator, dtype=torch.uint8)


def upside_down(images: Tensor, generator: torch.Generator) -> Tensor:
    return images.flip(2)


def blurred(images: Tensor, generator: torch.Generator) -> Tensor:
    """A Gaussian blur with a standard deviation of one pixel."""
    from torchvision.transforms.v2.functional import gaussian_blur  # which takes seconds

    return _to_bytes(gaussian_blur(images.float(), 9, 1.0))


def noisy(images: Tensor, generator: torch.Generator) -> Tensor:
    """Gaussian noise with a standard deviation of 8 grey levels."""
    # torchvision's would draw from the caller's global generator.
    return _to_bytes(images + 8 * torch.randn(images.shape, generator=generator))


def jpeg(images: Tensor, generator: torch.Generator) -> Tensor:
    """Saved as a JPEG of quality 50."""
    return torch.stack([recompressed(image, 50) for image in images])


def darkened(images: Tensor, generator: torch.Generator) -> Tensor:
    """Half as bright."""
    return _to_bytes(images / 2)


def swapped_channels(images: Tensor, generator: torch.Generator) -> Tensor:
    """RGB read as BGR."""
    return images.flip(1)


def pasted_patch(images: Tensor, generator: torch.Generator) -> Tensor:
    """A quarter of the height and width from the previous image's centre, at a random place."""
    height, width = images.shape[2:]
    rows, columns = height // 4, width // 4
    patches = images.roll(1, 0).narrow(2, (height - rows) // 2, rows)
    results = images.clone()
    for result, patch in zip(
        results, patches.narrow(3, (width - columns) // 2, columns), strict=True
    ):
        top = int(torch.randint(height - rows + 1, (), generator=generator))
        left = int(torch.randint(width - columns + 1, (), generator=generator))
        result[:, top : top + rows, left : left + columns] = patch
    return results


FAULTS: dict[str, Fault] = {
    "constant": constant,
    "noise": noise,
    "upside down": upside_down,
    "blurred": blurred,
    "noisy": noisy,
    "JPEG 50": jpeg,
    "darkened": darkened,
    "swapped channels": swapped_channels,
    "pasted patch": pasted_patch,
}


def apply_fault(name: str, images: Tensor) -> Tensor:
    return FAULTS[name](images, torch.Generator().manual_seed(0))


def faults_for(images: Tensor) -> list[str]:
    """The names of the faults that can change these images."""
    return [name for name in FAULTS if images.shape[1] == 3 or FAULTS[name] is not swapped_channels]
