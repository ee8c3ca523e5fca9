"""Real pictures of any size, with nothing to download."""

from functools import cache

import torch
from sklearn.datasets import load_sample_images

RGB, GREY = (3, 32, 32), (1, 28, 28)
SHAPES = {"rgb": RGB, "grey": GREY}


@cache
def photographs() -> torch.Tensor:
    """scikit-learn's two, uint8 [2, 3, 427, 640]."""
    whole = torch.stack([torch.tensor(image) for image in load_sample_images().images])
    return whole.permute(0, 3, 1, 2)


def crops(count: int, shape: tuple[int, int, int]) -> torch.Tensor:
    """uint8 [count, *shape], from random places."""
    channels, height, width = shape
    windows = photographs()[:, :channels].unfold(2, height, 1).unfold(3, width, 1).movedim(1, 3)
    generator = torch.Generator().manual_seed(0)
    places = [torch.randint(size, (count,), generator=generator) for size in windows.shape[:3]]
    return windows[tuple(places)].contiguous()


def named(shape: tuple[int, int, int]) -> str:
    return f"{shape[1]}x{shape[2]} {'RGB' if shape[0] == 3 else 'grey'}"
