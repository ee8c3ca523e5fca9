"""The names that options take. No torch is imported here, so --help can list them at once."""

from typing import Final

PAPER_METHODS = ("avoid", "php", "dec", "elbo", "iwae")
METHODS = ("joint", *PAPER_METHODS)
DEFAULT_METHOD = "joint"
DEFAULT_ALPHA = 0.05
AUTO: Final = "auto"
DEFAULT_BACKBONE = "facebook/dinov2-small"
COMPRESSORS = ("svd", "jpeg", "png")
PRECISIONS = ("float32", "bfloat16")


def check_method(method: str) -> None:
    if method not in METHODS:
        raise ValueError(f"method must be one of {', '.join(METHODS)}; got {method!r}")


def check_compressor(compressor: str, n_id: int | None) -> None:
    if compressor not in COMPRESSORS:
        raise ValueError(f"compressor must be one of {', '.join(COMPRESSORS)}; got {compressor!r}")
    if n_id is not None and compressor != "svd":
        raise ValueError(f"n_id is a rank, and the compressor {compressor} has none")
