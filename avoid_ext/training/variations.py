"""Harmless variations of the camera images in a fit."""

import math
import zlib
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ..data.subset import Subset
from ..data.tensor_list import TensorList
from ..data.tolerance import NO_TOLERANCE, Tolerance, rotated

# A few images are varied until they hold about this many pixels, after any enlargement.
ENOUGH_PIXELS = 64 * 448**2
MOST_VARIATIONS, MOST_TURNED = 4, 12  # of one image; more where it may lie at any angle
FEWEST_TURNED = 2
PROBE_IMAGES, PROBE_SIDE, PROBE_ANGLES = 24, 32, range(30, 331, 15)
BETTER_TURNED = 0.7  # of the distance between two images as they lie


@dataclass(frozen=True)
class Variations:
    """How a fit varies its images.

    Attributes:
        first: for the variation of each image that also calibrates.
        further: for the others, which only fill the memory banks.
        count: of each image, the first included.
    """

    first: Tolerance
    further: Tolerance
    count: int

    @classmethod
    def choose(cls, images: Subset, tolerance: Tolerance, area: float) -> "Variations":
        """For images of `area` pixels. Parts that lie at any angle are also turned."""
        if tolerance == NO_TOLERANCE:
            return cls(tolerance, tolerance, 1)
        count = math.ceil(ENOUGH_PIXELS / (area * len(images)))
        further = tolerance
        if count > 1 and lie_at_any_angle(images):
            further = replace(tolerance, rotation=180)
        if further.rotation or further.flips:
            return cls(tolerance, further, max(FEWEST_TURNED, min(2 * count, MOST_TURNED)))
        return cls(tolerance, further, min(count, MOST_VARIATIONS))

    def make(self, images: Subset, others: Subset, seed: int) -> tuple[Subset, Subset]:
        """The first variation of each image; and `count - 1` further ones of each, then `others`.

        Every other image is first taken as it is, so that the threshold suits changed and unchanged
        images alike. The others are taken as they are for their second variation.
        """
        made = TensorList(), TensorList()
        for place, image in enumerate(images.each_view()):
            for number in range(self.count):
                tolerance = self.further if number else self.first
                random = np.random.default_rng([seed, number, zlib.crc32(image.numpy().data)])
                plain = number == place % 2 or tolerance == NO_TOLERANCE
                made[number > 0].append(image if plain else tolerance.vary(image, random))
        made[1].extend(others.each_view())
        first, further = (
            replace(images, pixels=images.pixels[:0], indices=np.arange(len(views)), views=views)
            for views in made
        )
        return first, further


def lie_at_any_angle(images: Subset) -> bool:
    """Whether most pairs of images match much better once one of them is turned."""
    some = images.select(slice(PROBE_IMAGES))
    small = torch.stack([_centre_square(image) for image in some.each_view()])
    across = torch.linspace(-1, 1, PROBE_SIDE).square()
    disc = across[:, None] + across < 1

    def directions(pictures: Tensor) -> Tensor:
        inside = pictures[:, disc].float()
        return functional.normalize(inside - inside.mean(1, keepdim=True))

    upright = directions(small)
    turned = [torch.cdist(directions(rotated(small, angle)), upright) for angle in PROBE_ANGLES]
    better = torch.stack(turned).amin(0) < BETTER_TURNED * torch.cdist(upright, upright)
    return bool(better.sum() > 0.5 * len(small) * (len(small) - 1))


def _centre_square(image: Tensor) -> Tensor:
    side = min(image.shape[1:])
    top, left = ((length - side) // 2 for length in image.shape[1:])
    square = image[None, len(image) // 2, top : top + side, left : left + side]
    return functional.adaptive_avg_pool2d(square.float(), PROBE_SIDE)[0].round().byte()
