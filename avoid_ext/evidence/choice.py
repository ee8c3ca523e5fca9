"""Which kinds of evidence a fit uses."""

from collections.abc import Collection, Iterable

from ..features import Extractor
from .base import Evidence
from .kinds import KINDS

Kinds = list[type[Evidence]]


def check_names(names: Collection[str]) -> None:
    known = list(dict.fromkeys(kind.name for kind in KINDS))
    if not names or not set(names) <= set(known):
        raise ValueError(f"evidence must name some of {', '.join(known)}; got {list(names)!r}")


def leave_out(names: Collection[str] | None) -> bool:
    """Whether camera images would get the leave-one-out fit with these kinds."""
    return names is None or all(kind.leaves_out for kind in KINDS if kind.name in names)


def choose_kinds(
    names: Collection[str] | None, offered: Iterable[type[Extractor]], *, leaving_out: bool
) -> Kinds:
    """The named kinds in the order of `KINDS`, or all that suit and that the extractors serve."""
    features = {feature for extractor in offered for feature in extractor.provides}
    possible = [kind for kind in KINDS if set(kind.needs) <= features]
    if names is None:
        return [x for x in possible if (x.leaves_out if leaving_out else x.for_thumbnails)]
    if missing := sorted(set(names) - {kind.name for kind in possible}):
        raise ValueError(f"the evidence {' and '.join(missing)} needs a backbone (--backbone)")
    return [kind for kind in possible if kind.name in names]


def is_needed(extractor: Extractor | type[Extractor], kinds: Iterable[type[Evidence]]) -> bool:
    return any(feature in extractor.provides for kind in kinds for feature in kind.needs)
