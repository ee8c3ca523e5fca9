"""EXIF and TIFF orientations."""

from ..records import Array


def swaps_sides(orientation: object) -> bool:
    return orientation in (5, 6, 7, 8)


def upright(values: Array, orientation: object) -> Array:
    """A view of [N, C, H, W]. An orientation that is not from 2 to 8 changes nothing."""
    values = values.swapaxes(2, 3) if swaps_sides(orientation) else values
    values = values[:, :, ::-1] if orientation in (3, 4, 7, 8) else values
    return values[..., ::-1] if orientation in (2, 3, 6, 7) else values
