"""Regenerates the tables of its README. Run it again to continue after an interruption."""

from ..feature_store import stored_features
from ..options import parser
from . import detection, false_alarms, precision

TABLES = {
    "main": detection.main_tables,
    "precision": precision.table,
    "aupro": detection.aupro_table,
    "changes": false_alarms.changes_table,
    "few": detection.few_table,
    "draws": false_alarms.draws_table,
}

options = parser("inspection", __doc__, TABLES).parse_args()
with stored_features(options.output / "features"):
    for name in options.only:
        print(TABLES[name](options.data, options.output), flush=True)
