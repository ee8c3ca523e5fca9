"""Regenerates the tables of its README. Run it again to continue after an interruption."""

from functools import partial

from ..feature_store import stored_features
from ..options import parser
from ..results import Results, auroc, cached, file_stem, markdown, with_interval
from .contenders import CONTENDERS
from .trials import TRIALS


def cell(run: Results, outliers: str) -> str:
    text = with_interval(run["normal"]["joint"], run[outliers]["joint"])
    kinds = {kind: auroc(run, outliers, kind) for kind in run["normal"] if kind != "joint"}
    if kinds:
        text += f"; `{max(kinds, key=kinds.get)}` alone {max(kinds.values()):.1f}"
    return text


flags = parser("backbone", __doc__, TRIALS)
flags.add_argument("--contenders", nargs="+", choices=CONTENDERS, default=list(CONTENDERS))
options = flags.parse_args()
with stored_features(options.output / "features"):
    for name in options.only:
        trial = TRIALS[name]
        runs = {
            contender: cached(
                options.output / f"{file_stem(f'backbone {trial.experiment} {contender}', 0)}.npz",
                partial(trial.run, contender, options.data),
            )
            for contender in trial.contenders
            if contender in options.contenders
        }
        rows = [[x, *(cell(run, x) for run in runs.values())] for x in list(trial.tests)[1:]]
        print(markdown(f"{name}, {trial.train:,} images", ["Outliers", *runs], rows), flush=True)
