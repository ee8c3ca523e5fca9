"""Sets DEC's tolerance and weight from training images (Eq. 19-21)."""

from dataclasses import replace

from avoid_kernels.reference import rank_errors

from .. import ops
from ..data.subset import Subset
from ..runtime.options import check_compressor
from ..scorers import Complexity, FileComplexity, Scorer
from ..scorers.compression import file_bits

SMALLEST_TOLERANCE = 0.05  # grey levels; near zero, ranks would be decided by rounding noise
SMALLEST_MEAN_COMPLEXITY = 0.1  # the mean can be zero or negative, and it divides the weight
SMALLEST_SCALE = 1.0  # nats; PHP is near zero on blank images, and positive for some densities


def choose_n_id(n_id: int | None, height: int, width: int) -> int:
    """Five eighths of the short side, unless given. At full rank the error would be zero."""
    side = min(height, width)
    if n_id is not None and not 1 <= n_id < side:
        raise ValueError(f"n_id must be from 1 to {side - 1} for {height} x {width}, got {n_id}")
    return side * 5 // 8 if n_id is None else n_id


def calibrate_dec(
    php: Scorer, images: Subset, n_id: int | None = None, compressor: str = "svd"
) -> Complexity | FileComplexity:
    """The tolerance is the mean error at rank n_id, or bits_id the mean length of a file. The
    weight is |mean PHP| / mean C."""
    check_compressor(compressor, n_id)
    unscaled: Complexity | FileComplexity
    if compressor == "svd":
        height, width = images.pixels.shape[2:]
        n_id = choose_n_id(n_id, height, width)
        errors = rank_errors(images.map(ops.singular_values), height * width)
        unscaled = Complexity(n_id, max(errors[:, n_id - 1].mean().item(), SMALLEST_TOLERANCE))
    else:
        bits = images.map(lambda batch: file_bits(batch, compressor))
        unscaled = FileComplexity(compressor, bits.mean().item())
    scale = max(abs(images.map(php).mean().item()), SMALLEST_SCALE)
    mean_complexity = max(images.map(unscaled).mean().item(), SMALLEST_MEAN_COMPLEXITY)
    return replace(unscaled, weight=scale / mean_complexity)
