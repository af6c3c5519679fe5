"""Speed and memory of predicting at every hour, beside an earlier release in the same run.

    python -m benchmarks.hourly --work /tmp/hourly --earlier FOLDER [--stays 50000]

FOLDER is a checkout of release 0.2.0, which predicts only death, at hours 12 to 48. The data is
P12, found through PULSE_INTEROP_DATA. Speeds are in CPU seconds of one thread, from a dataset to a
DataFrame.
"""

import argparse
import os
import sys
from dataclasses import replace
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

import pulse_interop as pi
from benchmarks.measure import measure
from model.rebuild import converted
from pulse_interop.schemas.dataset import Dataset

HOURS = list(range(12, 49))
# Each release converts the data itself. The first call warms it up.
TIMED = """
import sys, time, pulse_interop as pi
dataset, model = pi.convert("p12", sys.argv[1]), pi.load_model("pulse-open", "cpu")
stay_ids = dataset.stay_table["stay_id"].to_pylist()[: int(sys.argv[2])]
model.predict(dataset, hours=24, stay_ids=stay_ids[:10])
for tasks in {tasks}:
    started = time.process_time()
    whole = model.predict(dataset, hours={hours}, stay_ids=stay_ids, **tasks)
    print(len(whole) / (time.process_time() - started))
"""


def stay_hours_a_second(release: Path, data: Path, stays: int, *tasks: dict) -> list[float]:
    """Time one call with each of the keywords in `tasks`."""
    settings = ["OMP_NUM_THREADS=1", f"PYTHONPATH={release}"]
    code = TIMED.format(hours=HOURS, tasks=tasks)
    run = measure(["env", *settings, sys.executable, "-P", "-c", code, data / "p12", stays])
    return list(map(float, run.output.split()[-len(tasks) :]))


def enlarged(dataset: Dataset, stays: int, folder: Path) -> Dataset:
    """Write copies of the dataset's stays under new ids, until there are so many."""

    def renamed(table: pa.Table, copy: int, *columns: str) -> pa.Table:
        for name in columns:
            ids = pc.binary_join_element_wise(str(copy), table[name], "-")
            table = table.set_column(table.column_names.index(name), name, ids)
        return table

    copies = range(-(-stays // dataset.stay_table.num_rows))
    tables = (renamed(dataset.stay_table, copy, "stay_id", "patient_id") for copy in copies)
    shards = [renamed(shard, copy, "stay_id") for shard in dataset.shards() for copy in copies]
    order = sorted(range(len(shards)), key=lambda index: index % len(copies))
    whole = replace(
        dataset,
        stay_table=pa.concat_tables(tables),
        event_shards=[shards[index] for index in order],
        path=None,
    )
    return whole.subset(whole.stay_table["stay_id"].to_pylist()[:stays], folder)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--work", type=Path, required=True)
    parser.add_argument("--data", type=Path, default=os.environ.get("PULSE_INTEROP_DATA"))
    parser.add_argument("--earlier", type=Path, help="leave it out to skip the speeds")
    parser.add_argument("--stays", type=int, default=50_000, help="0 skips the memory")
    options = parser.parse_args()

    if options.earlier:
        asked = {"Death alone": {"tasks": "mortality_hospital"}, "All its tasks": {}}
        # Each gets enough stays for five to ten seconds.
        ours = stay_hours_a_second(
            Path(pi.__file__).parents[1], options.data, 12_000, *asked.values()
        )
        [theirs] = stay_hours_a_second(options.earlier, options.data, 300, {})
        for name, rate in zip(asked, ours, strict=True):
            times = f"{rate / theirs:.0f} times {theirs:,.0f}"
            print(f"{name}: {rate:,.0f} stay-hours a second, {times}.")
    if options.stays:
        if not (folder := options.work / f"stays-{options.stays}").exists():
            enlarged(converted("p12", options.data, options.work), options.stays, folder)
        command = [sys.executable, "-m", "pulse_interop", "predict", "pulse-open", folder]
        out = ["--out", options.work / "risks.parquet", "--overwrite"]
        run = measure([*command, "--hours", "all", *out])
        print(f"Every hour of {options.stays:,} stays: {run}.")


if __name__ == "__main__":
    main()
