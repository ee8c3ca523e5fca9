"""The names of the scores and precisions. This imports nothing, so --help lists them at once."""

METHODS = ("joint", "avoid", "php", "dec", "elbo", "iwae")
DEFAULT_METHOD = "joint"
DEFAULT_ALPHA = 0.05
PRECISIONS = ("float32", "bfloat16")


def check_method(method: str) -> None:
    if method not in METHODS:
        raise ValueError(f"method must be one of {', '.join(METHODS)}; got {method!r}")
