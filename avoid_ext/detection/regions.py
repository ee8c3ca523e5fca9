"""Where in an image the evidence lies: its anomaly map, mask and boxes, at the image's own size."""

import numpy as np
import torch
from numpy.typing import NDArray

from ..calibration.conformal import MAP_PEAK, Calibration
from ..data.views import Size
from ..evidence.joint import resize_maps
from ..runtime.threads import own_threads

Map = NDArray[np.float32]
Mask = NDArray[np.bool_]
Box = tuple[int, int, int, int]  # left, top, right, bottom; the last two are exclusive

NEAR_PEAK = 0.2  # of the way from a map's highest value down to its median


def at_size(coarse: Map, size: Size) -> Map:
    if coarse.shape == size:
        return coarse.copy()
    with own_threads():
        return resize_maps(torch.tensor(coarse, device="cpu")[None], size)[0].numpy()


def mask_level(calibration: Calibration, alpha: float) -> float:
    """The level that about that share of normal images' maps exceed anywhere."""
    return -calibration.threshold(MAP_PEAK, min(max(alpha, calibration.smallest_alpha), 0.5))


def mask_of(anomaly_map: Map, level: float, *, surely: bool) -> Mask:
    """The pixels above `level`. With `surely`, at least those near the map's peak."""
    if surely:
        peak = float(anomaly_map.max())
        level = min(level, peak - NEAR_PEAK * (peak - float(np.median(anomaly_map))))
    return anomaly_map >= level


def boxes_of(mask: Mask) -> list[Box]:
    """One for each connected part of the mask, the largest box first."""
    from scipy import ndimage

    parts = ndimage.find_objects(ndimage.label(mask, np.ones((3, 3)))[0])
    boxes = [(columns.start, rows.start, columns.stop, rows.stop) for rows, columns in parts]
    return sorted(boxes, key=lambda box: (box[0] - box[2]) * (box[3] - box[1]))
