"""Regenerates the tables of its README, on the CPU.

It shares its models with `benchmarks.quality`, so give both the same output folder. Run it again to
continue after an interruption.
"""

import sys

from ..options import parser
from . import (
    calibration,
    capacity,
    gap,
    noise,
    priors,
    reading,
    scores,
    shallow_diffusion,
    side_by_side,
    toy,
)
from .pair import Pair

EXPERIMENTS = {
    "toy": toy.table,
    "scores": scores.table,
    "preset": reading.table,
    "gap": gap.table,
    "priors": priors.table,
    "n_id": calibration.rank_table,
    "compressors": calibration.compressor_table,
    "noise": noise.table,
    "depth": capacity.depth_table,
    "reference": capacity.reference_table,
    "diffusion": shallow_diffusion.table,
    "rivals": side_by_side.auroc_table,
    "times": side_by_side.time_table,
}
PAIRS = ("Fashion-MNIST", "CIFAR-10")

flags = parser("paper", __doc__, EXPERIMENTS)
flags.add_argument("--fit-on", nargs="+", choices=PAIRS, default=PAIRS)
options = flags.parse_args()
pairs = [Pair(name, options.data, options.output) for name in options.fit_on]
for name in options.only:
    print(f"{name} ...", file=sys.stderr)
    print(EXPERIMENTS[name](pairs), flush=True)
