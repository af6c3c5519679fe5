"""Conversion from MariaDB beside pandas, and from many small files beside one.

PULSE_INTEROP_DATA=... python -m benchmarks.tables [--only mariadb small-files]
"""

import argparse
import os
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl

import pulse_interop as pi
from benchmarks.inputs import input_of
from tests.mariadb import running_server, server_program

FILES, ROWS_IN_EACH = 2_000, 200


def compare(
    name: str, ours: Callable[[], object], peer: Callable[[], object], repeats: int
) -> None:
    """Print the best time of each, in turns, so that a busy machine slows both."""
    runs = np.array([[_seconds(ours), _seconds(peer)] for _ in range(repeats)]).min(axis=0)
    for clock, (own, other) in zip(("wall", "CPU"), runs.T, strict=True):
        print(f"| {name} | {clock} | {own:.2f} s | {other:.2f} s | {own / other:.2f} |", flush=True)


def _seconds(call: Callable[[], object]) -> tuple[float, float]:
    wall, processor = time.perf_counter(), time.process_time()
    call()
    return time.perf_counter() - wall, time.process_time() - processor


def mariadb(work: Path, repeats: int) -> None:
    with running_server(server_program()) as server:
        server.load(input_of("omop", 1, Path(os.environ["PULSE_INTEROP_DATA"]), work), "cdm")
        url = server.url("cdm")
        compare(
            "The OMOP demo in MariaDB, beside `pandas.read_sql` of `measurement`",
            lambda: pi.convert("omop", url, work / "out", overwrite=True),
            lambda: pd.read_sql("SELECT * FROM measurement", url),
            repeats,
        )


def small_files(work: Path, repeats: int) -> None:
    random, rows = np.random.default_rng(0), FILES * ROWS_IN_EACH
    minutes = random.integers(0, 2880, rows).astype("timedelta64[m]")
    events = pl.DataFrame(
        {
            "stay_id": np.arange(rows) // ROWS_IN_EACH,
            "time": np.datetime64("2150-03-08T08:00", "us") + minutes,
            "code": np.tile(["hr", "temp"], rows // 2),
            "value": random.normal(np.tile([85, 37], rows // 2)).round(1),
            "unit": np.tile(["/min", "°C"], rows // 2),
        }
    )
    stays = pl.DataFrame({"stay_id": range(FILES), "admitted_at": "2150-03-08 08:00", "los": 3})
    for folder, size in (("many", ROWS_IN_EACH), ("one", rows)):
        (work / folder / "events").mkdir(parents=True)
        stays.write_csv(work / folder / "stays.csv")
        for number, piece in enumerate(events.iter_slices(size)):
            piece.write_csv(work / folder / "events" / f"{number}.csv")
    compare(
        f"{FILES:,} CSV files of {ROWS_IN_EACH} rows, beside the same rows in one",
        lambda: pi.convert("table", work / "many", work / "out", overwrite=True),
        lambda: pi.convert("table", work / "one", work / "out", overwrite=True),
        repeats,
    )


def main() -> None:
    cases = {"mariadb": mariadb, "small-files": small_files}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=cases, default=cases)
    parser.add_argument("--repeats", type=int, default=2, help="report the best of so many runs")
    arguments = parser.parse_args()
    print("| Input | Clock | Time | Beside | Ratio |\n|---|---|--:|--:|--:|")
    for name in arguments.only:
        with tempfile.TemporaryDirectory() as work:
            cases[name](Path(work), arguments.repeats)


if __name__ == "__main__":
    main()
