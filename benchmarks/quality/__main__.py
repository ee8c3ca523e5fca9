"""Regenerates the tables of docs/quality.md. Run it again to continue after an interruption."""

import argparse
import sys
from pathlib import Path

from . import false_alarms, tables
from .experiments import MAIN, STRESS
from .runs import file_stem, results

EXPERIMENTS = MAIN | STRESS
FALSE_ALARMS = "false alarms"

parser = argparse.ArgumentParser("python -m benchmarks.quality", description=__doc__)
parser.add_argument("--data", type=Path, required=True, help="see docs/quality.md for its files")
parser.add_argument("--output", type=Path, required=True, help="a folder for models and raw scores")
parser.add_argument("--seed", type=int, default=0)
parser.add_argument(
    "--only", nargs="+", choices=[*EXPERIMENTS, FALSE_ALARMS], default=[*EXPERIMENTS, FALSE_ALARMS]
)
options = parser.parse_args()
options.output.mkdir(parents=True, exist_ok=True)


def run(name: str):
    print(f"{name} ...", file=sys.stderr)
    stem = options.output / file_stem(name, options.seed)
    return results(EXPERIMENTS[name], options.data, stem, options.seed)


runs = {name: run(name) for name in options.only if name in EXPERIMENTS}
for table in (tables.pairs, tables.faults, tables.ablation, tables.stress, tables.precision):
    print(table(runs))
if FALSE_ALARMS in options.only:
    print(false_alarms.table(options.data, options.output / "small-fits.npy", run("CIFAR-10")))
