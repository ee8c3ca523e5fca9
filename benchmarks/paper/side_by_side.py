"""The rivals' AUROC on the same test images, and their time for an image, taken in turns."""

from collections.abc import Callable
from functools import partial

from ..results import Results, auroc, markdown
from ..timing import in_turns
from .pair import Pair
from .rivals import CONTENDERS, likelihood_regret

# Likelihood regret takes a thousand times as long as most, so it gets the first few of each set.
FEW_SCORED, FEW_TIMED, TIMED = 150, 2, 256


def measure(pair: Pair, contender: Callable) -> Results:
    scorers, some = contender(pair), slice(FEW_SCORED if contender is likelihood_regret else None)
    return {
        name: {label: score(images[some]) for label, score in scorers.items()}
        for name, images in pair.sets.items()
    }


def auroc_table(pairs: list[Pair]) -> str:
    header, rows = [""], {}
    for pair in pairs:
        others = [name for name in pair.sets if name != "normal"]
        header += [f"{pair.name}→{others[0]}", *others[1:]]
        for contender in CONTENDERS:
            found = pair.results(contender.__name__, partial(measure, contender=contender))
            for label in found["normal"]:
                rows.setdefault(label, []).extend(auroc(found, other, label) for other in others)
    lines = [
        [label, *(f"{x:.1f}" for x in [*row, sum(row) / len(row)])] for label, row in rows.items()
    ]
    return markdown("Rivals, AUROC", [*header, "Mean"], lines)


def measure_times(pair: Pair) -> Results:
    jobs, counts = {}, {}
    for contender in CONTENDERS:
        images = pair.sets["normal"][: FEW_TIMED if contender is likelihood_regret else TIMED]
        for label, score in contender(pair).items():
            jobs[label], counts[label] = partial(score, images), len(images)
    return {"seconds": {label: x / counts[label] for label, x in in_turns(jobs).items()}}


def time_table(pairs: list[Pair]) -> str:
    columns = [pair.results("times", measure_times)["seconds"] for pair in pairs]
    rows = [[label, *(f"{1e3 * times[label]:.3g}" for times in columns)] for label in columns[0]]
    return markdown("Rivals, milliseconds an image", ["", *(pair.name for pair in pairs)], rows)
