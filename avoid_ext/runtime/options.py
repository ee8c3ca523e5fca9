"""The names that options take. No torch is imported here, so --help can list them at once."""

from typing import Final

PAPER_METHODS = ("avoid", "php", "dec", "elbo", "iwae")
METHODS = ("joint", *PAPER_METHODS)
DEFAULT_METHOD = "joint"
DEFAULT_ALPHA = 0.05
AUTO: Final = "auto"
DEFAULT_BACKBONE = "facebook/dinov2-small"
COMPRESSORS = ("svd", "jpeg", "png")
PRECISIONS = (AUTO, "float32", "bfloat16", "int8")
LIKELIHOODS = ("logistic", "bernoulli")
PRIOR_TARGETS = ("samples", "means")


def check_choice(option: str, value: str, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise ValueError(f"{option} must be one of {', '.join(choices)}; got {value!r}")


def check_method(method: str) -> None:
    check_choice("method", method, METHODS)


def check_compressor(compressor: str, n_id: int | None) -> None:
    check_choice("compressor", compressor, COMPRESSORS)
    if n_id is not None and compressor != "svd":
        raise ValueError(f"n_id is a rank, and the compressor {compressor} has none")
