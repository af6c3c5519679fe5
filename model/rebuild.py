"""Rebuild pulse-open from P12's sets A and B and from P19.

    python model/rebuild.py --work /tmp/pulse-open

The data is found through PULSE_INTEROP_DATA. Whatever is already in --work is kept.
"""

import argparse
import importlib
import logging
import os
import sys
from dataclasses import replace
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

import pulse_interop as pi
from pulse_interop.model import trained
from pulse_interop.tasks.splits import SplitRule

PLUGIN = Path(__file__).parents[1] / "adapters" / "pulse-interop-p19"
INPUTS = {
    "p12": "p12",
    "p19-a": "p19/training_setA_part.tar.xz",
    "p19-b": "p19/training_setB.tar.xz",
    "eicu": "eicu-demo",
    "mimic-iv": "mimic-iv-demo",
}
# Nearly all of P19's longer records are of septic patients, so no model may learn from their end.
P19_HOURS = 58
# What each stage changes in the default preset.
PRETRAINING = {"tokens.min_patients": 100, "pretrain.latest_hour": P19_HOURS}
# Other hospitals record other variables.
TRAVELLING = {"finetune.direct_dropout": 0.15}
AKI = TRAVELLING | {"finetune.epochs": 4, "finetune.hours_per_stay": 6}
DEATH = TRAVELLING | {
    "finetune.epochs": 6,
    "finetune.learning_rate": 1e-3,
    "finetune.variable_dropout": 0.15,
    "finetune.auxiliary_weight": 2,
}
# P12 numbers its records through sets A, B and C in turn.
FIRST_OF_SET_C = 152871
NO_TEST_PART = 1e-9


def converted(name: str, data: Path, work: Path) -> pi.Dataset:
    if (work / name).exists():
        return pi.open_dataset(work / name)
    source = p19_adapter() if name.startswith("p19") else name
    return pi.convert(source, data / INPUTS[name], work / name)


def p19_adapter() -> type:
    """The plugin is taken from this checkout, so that it need not be installed."""
    sys.path.append(str(PLUGIN))
    return importlib.import_module("pulse_interop_p19").P19


def p12_parts(p12: pi.Dataset) -> pa.Table:
    """Set C is the test part. Of the others, 12% validate."""
    stays = p12.stay_table
    is_tested = pc.greater_equal(stays["stay_id"].cast(pa.int64()), FIRST_OF_SET_C)
    drawn = SplitRule(validation=0.12, test=NO_TEST_PART).parts(stays)
    return pa.table({"stay_id": stays["stay_id"], "part": pc.if_else(is_tested, "test", drawn)})


def cut_short(p19: pi.Dataset) -> pi.Dataset:
    stays = p19.stay_table
    ends = pc.min_element_wise(stays["observed_until"], P19_HOURS / 24)
    column = stays.column_names.index("observed_until")
    return replace(p19, stay_table=stays.set_column(column, "observed_until", ends))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--work", type=Path, required=True)
    parser.add_argument("--data", type=Path, default=os.environ.get("PULSE_INTEROP_DATA"))
    parser.add_argument("--out", default=Path(trained.__file__).with_name(trained.BUNDLED))
    options = parser.parse_args()
    logging.basicConfig(format="%(message)s")
    logging.getLogger("pulse_interop").setLevel(logging.INFO)

    p12, *p19 = (converted(name, options.data, options.work) for name in ("p12", "p19-a", "p19-b"))
    parts, rule = p12_parts(p12), SplitRule(validation=0.04, test=NO_TEST_PART)
    datasets, splits = [p12, *map(cut_short, p19)], [parts, rule, rule]
    if not (pretrained := options.work / "pretrained").exists():
        pi.pretrain([p12, *p19], pretrained, splits=splits, settings=PRETRAINING)
    # P19 has no urine, so it teaches what becomes of the label where only creatinine is charted.
    if not (with_aki := options.work / "with-aki").exists():
        pi.finetune(
            datasets, with_aki, start=pretrained, tasks="aki_24h", splits=splits, settings=AKI
        )
    model = pi.finetune(p12, start=with_aki, splits=parts, settings=DEATH).trained
    public = replace(model, history=[replace(stage, public=True) for stage in model.history])
    public.save(options.out, overwrite=True)
    print(pi.load_model(options.out))


if __name__ == "__main__":
    main()
