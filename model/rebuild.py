"""Rebuild pulse-open from P12's sets A and B.

    python model/rebuild.py --work /tmp/pulse-open

The data is found through PULSE_INTEROP_DATA. Datasets that are already in --work are kept.
"""

import argparse
import logging
import os
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

import pulse_interop as pi
from pulse_interop.model import trained
from pulse_interop.tasks.splits import SplitRule

RECIPE = Path(__file__).with_name("recipe.toml")
INPUTS = {"p12": "p12", "eicu": "eicu-demo", "mimic-iv": "mimic-iv-demo"}
# P12 numbers its records through sets A, B and C in turn.
FIRST_OF_SET_C = 152871


def converted(source: str, data: Path, work: Path) -> pi.Dataset:
    if (work / source).exists():
        return pi.open_dataset(work / source)
    return pi.convert(source, data / INPUTS[source], work / source)


def p12_parts(p12: pi.Dataset) -> pa.Table:
    """Set C is the test part. Of the others, 12% validate."""
    stays = p12.stay_table
    is_tested = pc.greater_equal(stays["stay_id"].cast(pa.int64()), FIRST_OF_SET_C)
    drawn = SplitRule(validation=0.12, test=1e-9).parts(stays)
    return pa.table({"stay_id": stays["stay_id"], "part": pc.if_else(is_tested, "test", drawn)})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--work", type=Path, required=True)
    parser.add_argument("--data", type=Path, default=os.environ.get("PULSE_INTEROP_DATA"))
    parser.add_argument("--out", default=Path(trained.__file__).with_name(trained.BUNDLED))
    options = parser.parse_args()
    logging.basicConfig(format="%(message)s")
    logging.getLogger("pulse_interop").setLevel(logging.INFO)

    p12 = converted("p12", options.data, options.work)
    if not (labels := options.work / "labels.parquet").exists():
        pi.labels(p12, "mortality_hospital", 48, out=labels)
    shared = {"config": RECIPE, "splits": p12_parts(p12), "overwrite": True}
    start = pi.pretrain(p12, options.work / "pretrained", **shared)
    print(pi.finetune(p12, options.out, start=start, labels=labels, **shared))


if __name__ == "__main__":
    main()
