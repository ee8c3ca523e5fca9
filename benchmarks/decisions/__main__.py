"""Regenerates the tables of its README.

It shares its models with `benchmarks.quality` and `benchmarks.inspection`, so give all three the
same output folder.
"""

from ..feature_store import stored_features
from ..options import parser
from . import audits, batches

TABLES = {
    "fdr": batches.fdr_table,
    "drift": batches.drift_table,
    "calibrate": batches.calibration_table,
    "audit": audits.quality_table,
    "growth": audits.growth_table,
}

options = parser("decisions", __doc__, TABLES).parse_args()
with stored_features(options.output / "features"):
    for name in options.only:
        print(TABLES[name](options.data, options.output), flush=True)
