"""Which changes to a camera image are harmless, and random examples of them for a fit."""

import io
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

MOST_SHIFT = 64


@dataclass(frozen=True, kw_only=True)
class Tolerance:
    """Changes that do not make a good part an outlier, beyond those among the training images.

    Attributes:
        light: by how much the brightness may rise or fall; 0.1 is 10%.
        shift: how far the picture may move, in pixels at the detector's resolution. So many pixels
            at each edge are not examined, since a shift fills them with something unknown.
        jpeg: the lowest quality at which an image may be saved again; None for no such loss.
        rotation: how far the picture may turn either way, in degrees; 180 for any angle.
        flips: whether mirror images are normal.
    """

    light: float = 0.1
    shift: int = 4
    jpeg: int | None = 85
    rotation: float = 0.0
    flips: bool = False

    def __post_init__(self) -> None:
        limits = {"light": 0.9, "shift": MOST_SHIFT, "jpeg": 100, "rotation": 180, "flips": 1}
        for name, limit in limits.items():
            if (value := getattr(self, name)) is None and name == "jpeg":
                continue
            if not (isinstance(value, int | float | np.number | np.bool_) and 0 <= value <= limit):
                raise ValueError(f"the tolerance's {name} must be from 0 to {limit}, got {value!r}")
            plain = math.ceil(value) if name in ("shift", "jpeg") else float(value)
            object.__setattr__(self, name, bool(value) if name == "flips" else plain)

    def vary(self, image: Tensor, random: np.random.Generator) -> Tensor:
        """uint8 [C, H, W] with a random change of each kind."""
        if self.flips:
            image = image.flip([axis for axis in (1, 2) if random.random() < 0.5])
        if self.rotation:
            image = rotated(image, random.uniform(-self.rotation, self.rotation))
        image = shifted(image, *random.integers(-self.shift, self.shift + 1, 2).tolist())
        # The features do not change with the light, but clipping at white does.
        gain = 1 + self.light / 2 * random.uniform(-1, 1)
        image = (image * gain).round_().clamp_(0, 255).byte()
        if self.jpeg is not None:
            image = recompressed(image, int(random.integers(self.jpeg, 101)))
        return image


NO_TOLERANCE = Tolerance(light=0, shift=0, jpeg=None)
ToleranceOption = Tolerance | Mapping[str, Any] | Literal["auto"] | None


def as_tolerance(option: ToleranceOption) -> Tolerance:
    if isinstance(option, Mapping):
        if unknown := set(option) - set(vars(NO_TOLERANCE)):
            raise ValueError(f"a tolerance has {', '.join(vars(NO_TOLERANCE))}; got {unknown}")
        return Tolerance(**option)
    if isinstance(option, Tolerance):
        return option
    if option not in ("auto", None):
        raise ValueError(f"tolerance must be 'auto', None, a Tolerance or a dict, got {option!r}")
    return NO_TOLERANCE if option is None else Tolerance()


def shifted(image: Tensor, down: int, right: int) -> Tensor:
    """[..., H, W] moved by whole pixels, with the edge repeated."""
    height, width = image.shape[-2:]
    rows = (torch.arange(height) - down).clamp(0, height - 1)
    return image[..., rows[:, None], (torch.arange(width) - right).clamp(0, width - 1)]


def rotated(image: Tensor, degrees: float) -> Tensor:
    """uint8 [C, H, W]. Whole quarter turns swap the sides, and the corners repeat the edge.

    torchvision would fill the corners with one colour, whose outline no real image has.
    """
    quarters = round(degrees / 90)
    image, angle = image.rot90(quarters, (1, 2)), math.radians(degrees - 90 * quarters)
    aspect, cos, sin = image.shape[1] / image.shape[2], math.cos(angle), math.sin(angle)
    turn = torch.tensor([[[cos, -sin * aspect, 0], [sin / aspect, cos, 0]]], dtype=torch.float32)
    grid = functional.affine_grid(turn, [1, *image.shape], align_corners=False)
    levels = functional.grid_sample(image[None].float(), grid, "bicubic", "border", False)
    return levels[0].round_().clamp_(0, 255).byte()


def recompressed(image: Tensor, quality: int) -> Tensor:
    """uint8 [C, H, W] saved as a JPEG, by Pillow, since torchvision has deprecated its codecs."""
    from PIL import Image

    file = io.BytesIO()
    Image.fromarray(image.permute(1, 2, 0).squeeze(2).numpy()).save(file, "JPEG", quality=quality)
    return torch.from_numpy(np.atleast_3d(np.array(Image.open(file)))).permute(2, 0, 1)
