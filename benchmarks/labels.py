"""Time and peak memory of labelling every hour of 50,000 stays, beside labelling one hour.

PULSE_INTEROP_DATA=... python -m benchmarks.labels [--stays 50000] [--source mimic-iv]
"""

import argparse
import os
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

import pulse_interop as pi
from benchmarks.inputs import DEMOS
from benchmarks.measure import measure
from pulse_interop.schemas.dataset import Dataset, shard_path, write_all_but_events
from pulse_interop.schemas.parquet import write_parquet

HOURLY = "aki_24h,sepsis_6h,circulatory_failure_12h,respiratory_failure_12h,remaining_los"
QUESTIONS = {
    "The paper's 18, hour 24": ("all", "24"),
    "All 23 and a forecast, every hour": (f"all,{HOURLY},map<65 in 8h", "all"),
}


def write_copies(demo: Dataset, copies: int, folder: Path) -> None:
    """Write a dataset's stays many times over, under new ids."""

    def renamed(table: pa.Table, copy: int) -> pa.Table:
        for name in {"stay_id", "patient_id"} & set(table.column_names):
            ids = table[name].combine_chunks().dictionary_encode()
            names = pc.binary_join_element_wise(f"{copy:05}", ids.dictionary, "/")
            column = pa.DictionaryArray.from_arrays(ids.indices, names).cast(table[name].type)
            table = table.set_column(table.column_names.index(name), name, column)
        return table

    (folder / "events").mkdir(parents=True)
    shards, checksums = list(demo.shards(encoded=True)), {}
    for copy in range(copies):
        for shard in shards:
            path = shard_path(folder, len(checksums))
            checksums[path.name] = write_parquet(renamed(shard, copy), path)
    stays, diagnoses = (
        pa.concat_tables(renamed(table, copy) for copy in range(copies))
        for table in (demo.stay_table, demo.diagnosis_table)
    )
    counts = {name: count * copies for name, count in demo.manifest.counts.items()}
    manifest = replace(demo.manifest, counts=counts)
    write_all_but_events(Dataset(manifest, stays, [], diagnoses), folder, checksums)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--stays", type=int, default=50_000)
    parser.add_argument("--source", choices=DEMOS, default="mimic-iv")
    parser.add_argument("--work", type=Path, default=Path("build/benchmarks"), help="needs 2 GB")
    arguments = parser.parse_args()
    if "PULSE_INTEROP_DATA" not in os.environ:
        parser.error("set PULSE_INTEROP_DATA to the folder of open datasets")
    folder = arguments.work / f"dataset-{arguments.source}-{arguments.stays}"
    if not folder.exists():
        location = Path(os.environ["PULSE_INTEROP_DATA"], DEMOS[arguments.source])
        demo = pi.convert(arguments.source, location)
        write_copies(demo, -(-arguments.stays // len(demo.stay_table)), folder)
    counts = pi.open_dataset(folder).manifest.counts
    print(f"{counts['stays']:,} stays, {counts['events']:,} events")
    for name, (tasks, hours) in QUESTIONS.items():
        with tempfile.TemporaryDirectory() as out:
            command = [sys.executable, "-m", "pulse_interop", "labels", folder]
            options = ["--tasks", tasks, "--hours", hours, "--out", Path(out, "labels.parquet")]
            print(f"| {name} | {measure([*command, *options])} |", flush=True)


if __name__ == "__main__":
    main()
