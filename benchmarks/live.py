"""`predict --at` on PostgreSQL: 100 current patients, with a short history and with 50 times that.

PULSE_INTEROP_DATA=... python -m benchmarks.live [--copies 50]
"""

import argparse
import logging
import os
import time
from datetime import datetime
from pathlib import Path
from statistics import median

import pandas as pd

import pulse_interop as pi
from benchmarks.inputs import DEMOS, GROWING
from tests.postgres import Server, running_server, server_programs

# After every date in the demo.
MOMENT = datetime(2250, 3, 10, 8)
IDS = ("person_id", "visit_occurrence_id", "visit_detail_id")


def columns_of(server: Server, table: str) -> dict[str, str]:
    with server.connect() as connection:
        query = (
            "SELECT column_name, data_type FROM information_schema.columns "
            "WHERE (table_schema, table_name) = ('cdm', %s) ORDER BY ordinal_position"
        )
        return dict(connection.execute(query, [table]).fetchall())


def admit_everyone(server: Server, stays: pd.DataFrame) -> None:
    """Move each patient in time, so that the moment is the middle of their longest ICU stay."""
    longest = stays.sort_values("los").groupby("patient_id").last()
    middle = longest["admitted_at"] + pd.to_timedelta(longest["los"] / 2, unit="D")
    shifts = (f"({person}, {(MOMENT - at).total_seconds():.0f})" for person, at in middle.items())
    server.execute(f"CREATE TABLE shifts (person_id, seconds) AS VALUES {', '.join(shifts)}")
    for table in GROWING["omop"]:
        columns = columns_of(server, table)
        moved = [
            f"{name} = {name} + seconds * interval '1 second'"
            for name, kind in columns.items()
            if kind.startswith(("date", "timestamp"))
        ]
        if table == "person":
            moved.append("year_of_birth = year_of_birth + seconds / 31557600")
        server.execute(
            f"CREATE UNLOGGED TABLE past_{table} AS TABLE cdm.{table};"
            f"ALTER TABLE cdm.{table} SET UNLOGGED;"
            f"UPDATE cdm.{table} own SET {', '.join(moved)} FROM shifts "
            "WHERE own.person_id = shifts.person_id"
        )


def add_history(server: Server, copies: range) -> None:
    """Add the demo's patients at their own dates, under new ids, and the CDM's usual indexes."""
    for table in GROWING["omop"]:
        columns = columns_of(server, table)
        renamed = (f"{name} # (copy << 32)" if name in IDS else name for name in columns)
        server.execute(
            f"DROP INDEX IF EXISTS cdm.{table}_person;"
            f"INSERT INTO cdm.{table} SELECT {', '.join(renamed)} FROM past_{table}, "
            f"generate_series({copies.start}::bigint, {copies.stop - 1}) copy;"
            f"CREATE INDEX {table}_person ON cdm.{table} (person_id)"
        )
    server.execute("CREATE INDEX IF NOT EXISTS units ON cdm.visit_detail (visit_detail_concept_id)")
    # Or the server would be doing this while it is timed.
    server.execute("VACUUM ANALYZE")
    server.execute("CHECKPOINT")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--copies", type=int, default=50, help="50 need about 4 GB of disk")
    arguments = parser.parse_args()
    if "PULSE_INTEROP_DATA" not in os.environ:
        parser.error("set PULSE_INTEROP_DATA to the folder of open datasets")
    demo, model = Path(os.environ["PULSE_INTEROP_DATA"], DEMOS["omop"]), pi.load_model()
    logging.getLogger("pulse_interop").setLevel(logging.ERROR)
    with running_server(server_programs()) as server:
        server.load(demo, "cdm")
        admit_everyone(server, pi.convert("omop", demo).stays())
        for copies in (range(1, 2), range(2, arguments.copies + 1)):
            add_history(server, copies)
            seconds = []
            for _ in range(5):
                started = time.perf_counter()
                risks = model.predict(server.url, source="omop", schema="cdm", at=MOMENT)
                seconds.append(time.perf_counter() - started)
            with server.connect() as connection:
                [(rows,)] = connection.execute("SELECT count(*) FROM cdm.measurement").fetchall()
            print(
                f"| ×{copies.stop - 1} | {rows:,} measurements | {len(risks)} stays, "
                f"{risks['reason'].isna().sum()} with a risk | first {seconds[0]:.2f} s, "
                f"then {median(seconds[1:]):.2f} s |",
                flush=True,
            )


if __name__ == "__main__":
    main()
