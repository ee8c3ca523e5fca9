"""The rivals' AUROC, and their time for an image, taken in turns."""

from collections.abc import Callable
from functools import partial
from itertools import product

import numpy as np

from ..results import Results, auroc, markdown
from ..timing import in_turns
from .pair import Pair
from .rivals import CONTENDERS, likelihood_regret

# Likelihood regret takes a thousand times as long as most, so it gets the first few of each set.
FEW_SCORED, FEW_TIMED, TIMED = 150, 2, 256
UNSEEN = ("KMNIST", "textures", "places")  # `joint` was designed with the other outliers in view


def measure(pair: Pair, contender: Callable) -> Results:
    scorers, some = contender(pair), slice(FEW_SCORED if contender is likelihood_regret else None)
    return {
        name: {label: score(images[some]) for label, score in scorers.items()}
        for name, images in pair.sets.items()
    }


def auroc_table(pairs: list[Pair]) -> str:
    rows = {}
    for pair, contender in product(pairs, CONTENDERS):
        found = pair.results(contender.__name__, partial(measure, contender=contender))
        for label, other in product(found["normal"], list(found)[1:]):
            rows.setdefault(label, {})[other] = auroc(found, other, label)
    for row in rows.values():
        unseen = [row[other] for other in row if other in UNSEEN]
        row |= {"Mean": np.mean([*row.values()]), "Mean of the unseen": np.mean(unseen)}
    lines = [[label, *(f"{x:.1f}" for x in row.values())] for label, row in rows.items()]
    return markdown("Rivals, AUROC", ["", *next(iter(rows.values()))], lines)


def seconds_an_image(pair: Pair) -> dict[str, float]:
    jobs, counts = {}, {}
    for contender in CONTENDERS:
        images = pair.sets["normal"][: FEW_TIMED if contender is likelihood_regret else TIMED]
        for label, score in contender(pair).items():
            jobs[label], counts[label] = partial(score, images), len(images)
    return {label: seconds / counts[label] for label, seconds in in_turns(jobs).items()}


def time_table(pairs: list[Pair]) -> str:
    """Unlike scores, times are taken afresh in every run."""
    columns = [seconds_an_image(pair) for pair in pairs]
    rows = [[label, *(f"{1e3 * times[label]:.3g}" for times in columns)] for label in columns[0]]
    return markdown("Rivals, milliseconds an image", ["", *(pair.name for pair in pairs)], rows)
