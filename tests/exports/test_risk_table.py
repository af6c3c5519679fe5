"""Risks go back to the warehouse, and a replay gives what a study of the same database gives."""

import sqlite3
from contextlib import closing
from dataclasses import replace
from datetime import datetime, timedelta

import numpy as np
import pandas as pd
import polars as pl
import pytest

import pulse_interop as pi
from pulse_interop.testing.hospital import synthetic_hospital
from pulse_interop.testing.writers import omop
from tests.api.icu import DEATH, MORNING, icu, model

FIRST_DAY = datetime(2021, 3, 1)


def crowded(hospital, days):
    """Move each patient in time, so that all first admissions fall within some days."""
    first = pl.min("admitted_at").over("patient_id")
    day = pl.lit(FIRST_DAY) + pl.duration(days=pl.col("patient_id") % days)
    stays = hospital.stays.with_columns(shift=day - first.dt.truncate("1d"))
    moved = pl.col(pl.Datetime) + pl.col("shift")
    events = hospital.events.join(stays.select("stay_id", "shift"), "stay_id").with_columns(moved)
    stays = stays.with_columns(moved, birth_year=FIRST_DAY.year - pl.col("age"))
    return replace(hospital, stays=stays.drop("shift"), events=events.drop("shift"))


@pytest.fixture(scope="module")
def warehouse(postgres, tmp_path_factory):
    """A CDM, and a role that can read it and write only to the schema `scores`."""
    folder = omop.write(crowded(synthetic_hospital(30), 8), tmp_path_factory.mktemp("live") / "cdm")
    postgres.load(folder, "live")
    postgres.execute(
        f"CREATE ROLE scorer LOGIN PASSWORD '{postgres.password}' IN ROLE pg_read_all_data;"
        "CREATE SCHEMA scores AUTHORIZATION scorer"
    )
    return postgres.url.replace("reader", "scorer")


def score(url, at, **options):
    return model().predict(url, source="omop", schema="live", at=at, **options)


def query(postgres, statement):
    with postgres.connect() as connection:
        return connection.execute(statement).fetchall()


def test_a_replay_gives_the_risks_of_the_converted_database_at_each_stays_hour(warehouse):
    site = pi.convert("omop", warehouse, schema="live")
    stays = site.stays().set_index("stay_id")
    ends = stays["admitted_at"] + pd.to_timedelta(stays["los"], unit="D")
    moments = [FIRST_DAY + timedelta(hours=12, minutes=283 * step) for step in range(50)]
    replays = [score(warehouse, moment) for moment in moments]
    for moment, risks in zip(moments, replays, strict=True):
        assert set(risks["stay_id"]) == set(
            stays.index[(stays["admitted_at"] < moment) & (moment < ends)]
        )

    replay = pd.concat([one for one in replays if not one.attrs["withheld"]]).dropna(subset=DEATH)
    assert len(replay) > 200
    for stay, own in replay.groupby("stay_id"):
        study = model().predict(site, stay_ids=stay, hours=own["hour"])
        np.testing.assert_allclose(own[DEATH], study[DEATH], atol=1e-6)


def test_the_table_has_a_row_for_each_stay_time_and_task_however_often_it_is_run(
    postgres, warehouse
):
    moments = [FIRST_DAY + timedelta(days=4, hours=hour) for hour in (8, 9)]
    options = {"out": warehouse, "table": "scores.risk", "timezone": "Europe/Zurich"}
    risks = pd.concat(score(warehouse, moment, **options) for moment in moments)
    stored = query(postgres, "SELECT xmin, * FROM scores.risk ORDER BY time, stay_id")
    score(warehouse, moments[0], **options)
    assert query(postgres, "SELECT xmin, * FROM scores.risk ORDER BY time, stay_id") == stored

    joined = query(
        postgres,
        "SELECT stay_id::text, time, risk FROM scores.risk JOIN live.visit_detail "
        "ON (stay_id, patient_id, hospital_stay_id) "
        "= (visit_detail_id, person_id, visit_occurrence_id) WHERE risk IS NOT NULL",
    )
    given = risks.dropna(subset=DEATH)[["stay_id", "time", DEATH]]
    assert len(stored) == len(risks) >= len(joined) > 5
    assert sorted(joined) == sorted(given.itertuples(index=False, name=None))


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("live.measurement", "is not a table of risks"),
        ("live.risk", "permission denied"),
        ("absent.risk", "does not exist"),
    ],
)
def test_no_other_table_is_written(postgres, warehouse, table, message):
    before = query(postgres, "SELECT count(*) FROM live.measurement")
    with pytest.raises(pi.InputError, match=message) as refusal:
        score(warehouse, FIRST_DAY + timedelta(days=4), out=warehouse, table=table, overwrite=True)
    assert postgres.password not in str(refusal.value)
    assert query(postgres, "SELECT count(*) FROM live.measurement") == before


def test_a_row_that_is_refused_leaves_none_of_the_others(postgres, warehouse):
    def write(patients, at):
        model().predict(icu(patients), source="table", at=at, out=warehouse, table="scores.whole")

    write(1, MORNING - timedelta(hours=1))
    postgres.execute("ALTER TABLE scores.whole ADD CHECK (stay_id <> 105)")
    with pytest.raises(pi.InputError, match="Nothing was written"):
        write(10, MORNING)
    assert query(postgres, "SELECT count(*) FROM scores.whole") == [(1,)]


def test_a_stored_row_stands_until_it_is_overwritten(tmp_path):
    name = 'risk"; DROP TABLE x; --'

    def write(tables, **options):
        out = f"sqlite:///{tmp_path}/risks.db"
        model().predict(tables, source="table", at=MORNING, out=out, table=name, **options)
        with closing(sqlite3.connect(tmp_path / "risks.db")) as database:
            quoted = name.replace('"', '""')
            return database.execute(f'SELECT reason FROM "{quoted}"').fetchall()

    tables = icu(1)
    broken = tables | {"events": tables["events"].query("code == 'lact'")}
    assert write(broken) == write(tables) == [("no vital sign for 4 hours",)]
    assert write(tables, overwrite=True) == [(None,)]


def test_a_sources_own_file_is_never_written(tmp_path):
    with closing(sqlite3.connect(tmp_path / "site.db")) as database:
        for name, table in icu(1).items():
            table.to_sql(name, database, index=False)
    url = f"sqlite:///{tmp_path}/site.db"
    with pytest.raises(pi.InputError, match="only read"):
        model().predict(url, source="table", at=MORNING, out=url, table="risk")


def test_mariadb_gives_the_same_risks_and_takes_them_back_once(mariadb, warehouse, tmp_path):
    mariadb.load(omop.write(crowded(synthetic_hospital(30), 8), tmp_path / "cdm"), "live")
    mariadb.execute(
        f"CREATE DATABASE scores; GRANT SELECT ON live.* TO scorer IDENTIFIED BY "
        f"'{mariadb.password}'; GRANT SELECT, INSERT, CREATE ON scores.* TO scorer"
    )
    url, moment = mariadb.url("live", user="scorer"), FIRST_DAY + timedelta(days=4, hours=8)
    for _ in range(2):
        risks = score(url, moment, out=url, table="scores.risk", timezone="Europe/Zurich")
    pd.testing.assert_frame_equal(risks, score(warehouse, moment, timezone="Europe/Zurich"))
    stored = mariadb.execute("SELECT stay_id, risk FROM scores.risk WHERE risk IS NOT NULL")
    given = risks.dropna(subset=DEATH)
    assert len(stored) == len(given) > 2
    assert dict(stored) == dict(zip(given["stay_id"].map(int), given[DEATH], strict=True))


def test_an_hour_that_a_stay_has_not_reached_is_left_for_a_later_run(tmp_path):
    tables = icu(1)
    events, admitted = tables["events"], tables["stays"]["admitted_at"][0]
    options = {"source": "table", "hours": 24, "out": f"sqlite:///{tmp_path}/r.db", "table": "risk"}
    for hour in (10, 22, 26):
        so_far = events[events["time"] < admitted + timedelta(hours=hour)]
        risks = model().predict(tables | {"events": so_far}, **options)
    with closing(sqlite3.connect(tmp_path / "r.db")) as database:
        assert database.execute("SELECT risk FROM risk").fetchall() == [(risks[DEATH][0],)]


def test_fhirs_ids_stay_text_so_that_a_return_to_the_icu_can_be_written(tmp_path):
    site = pi.convert("table", icu(1))
    site = replace(site, manifest=replace(site.manifest, source="fhir"))
    model().predict(site, at=MORNING, out=f"sqlite:///{tmp_path}/r.db", table="risk")
    with closing(sqlite3.connect(tmp_path / "r.db")) as database:
        assert database.execute("SELECT stay_id FROM risk").fetchall() == [("101",)]


@pytest.mark.parametrize("zones", [({}, {"timezone": "Asia/Tokyo"}), ({"timezone": "UTC"}, {})])
def test_local_times_and_instants_never_share_a_table(warehouse, zones):
    options = {"source": "table", "at": MORNING, "out": warehouse}
    options["table"] = f"scores.zoned_{len(zones[0])}"
    model().predict(icu(1), **options, **zones[0])
    with pytest.raises(pi.InputError, match="zone, and these have"):
        model().predict(icu(1), **options, **zones[1])
