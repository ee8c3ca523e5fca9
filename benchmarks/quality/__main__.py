"""Regenerates the tables of its README. Run it again to continue after an interruption."""

import sys

from ..options import parser
from . import false_alarms, tables
from .experiments import MAIN, SEEDS, STRESS
from .runs import results

FALSE_ALARMS = "false alarms"

flags = parser("quality", __doc__, [*MAIN, *STRESS, FALSE_ALARMS])
flags.add_argument("--seeds", type=int, nargs="+", default=SEEDS, help="default: %(default)s")
options = flags.parse_args()


def run(name: str, seed: int):
    print(f"{name}, seed {seed} ...", file=sys.stderr)
    return results(name, options.data, options.output, seed)


first = options.seeds[0]
runs = {name: [run(name, seed) for seed in options.seeds] for name in MAIN if name in options.only}
for table in (tables.pairs, tables.rare_alarms, tables.faults, tables.ablation, tables.precision):
    print(table(runs))
print(tables.stress({name: run(name, first) for name in STRESS if name in options.only}))
if FALSE_ALARMS in options.only:
    print(false_alarms.table(options.data, options.output, run("CIFAR-10", first)))
