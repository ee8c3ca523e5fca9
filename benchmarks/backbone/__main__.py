"""Regenerates the tables of docs/backbone.md. Run it again to continue after an interruption."""

import sys

import torch

from ..options import parser
from ..results import file_stem, markdown, with_interval
from .trials import TRIALS, results


def table(name: str, found: dict) -> str:
    outliers = list(TRIALS[name].tests)[1:]
    measures = {"Fit, s": found["fit"], "Images a second": found["rate"]}
    measures = {title: values for title, values in measures.items() if values}
    rows = [
        [contender]
        + [with_interval(scores["normal"], scores[other]) for other in outliers]
        + [
            f"{values[contender]:.3g}" if contender in values else ""
            for values in measures.values()
        ]
        for contender, scores in found["scores"].items()
    ]
    return markdown(f"{name}, {TRIALS[name].train:,} images", ["", *outliers, *measures], rows)


flags = parser("backbone", __doc__, TRIALS)
options = flags.parse_args()
if torch.cuda.is_available():
    flags.error("PyOD would take the GPU; hide it with CUDA_VISIBLE_DEVICES=")
for name in options.only:
    print(f"{name} ...", file=sys.stderr)
    cache = options.output / f"{file_stem(f'backbone {name}', 0)}.json"
    print(table(name, results(TRIALS[name], options.data, cache)), flush=True)
