"""The same synthetic patients through every adapter, as far as each format can carry them."""

from dataclasses import dataclass
from importlib import import_module
from importlib.metadata import distribution

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from pulse_interop.testing import check_adapter, synthetic_hospital

HOSPITAL = synthetic_hospital(patients=20, seed=3)
IS_TREATMENT = pl.col("kind").is_in(["input", "procedure"])
RESULT = ["stay_id", "variable", "time"]


@dataclass(frozen=True)
class Format:
    """What a source cannot carry."""

    lacks: tuple[str, ...] = ()
    adds: tuple[str, ...] = ()
    # Whether it says when results were released, and keeps those that were later corrected.
    release_times: bool = True
    corrections: bool = True
    # Treatments whose ends it does not have, as a pattern. They are marked while they run.
    marks: str = "^$"
    # It has only the first minutes of the stays that lasted so long.
    minutes: int | None = None


FORMATS = {
    "table": Format(),
    "fhir": Format(),
    "omop": Format(release_times=False, corrections=False),
    "mimic-iv": Format(lacks=("tgcs",), corrections=False),
    "meds": Format(lacks=("tgcs",), release_times=False, corrections=False),
    "clif": Format(corrections=False, marks="mech_vent"),
    "eicu": Format(marks="."),
    "hirid": Format(lacks=("hct", "tgcs"), adds=("urine_rate",), marks="mech_vent"),
    "p12": Format(
        lacks=(
            *("egcs", "vgcs", "mgcs", "hgb", "ca"),
            *("norepi_rate", "adh_rate", "dobu_rate", "tx_rbc", "tx_plt"),
        ),
        release_times=False,
        corrections=False,
        marks=".",
        minutes=48 * 60,
    ),
}


@pytest.fixture(scope="module", params=FORMATS)
def source(request):
    return request.param


@pytest.fixture(scope="module")
def dataset(source, tmp_path_factory):
    """Each built-in adapter passes the conformance check here."""
    writer = import_module(f"pulse_interop.testing.writers.{source.replace('-', '_')}")
    return check_adapter(source, writer.write(HOSPITAL, tmp_path_factory.mktemp("site") / source))


def minutes(time):
    return (pl.col(time) - pl.col("admitted_at")).dt.total_minutes()


def own_ids(rows):
    """CLIF numbers the second ICU stay of a hospitalisation, whose id here is the next number."""
    first, number = (pl.col("stay_id").str.extract(r"(\d+)(?:#(2))?", at) for at in (1, 2))
    return rows.with_columns(stay_id=(first.cast(int) + number.is_not_null()).cast(str))


def carried_stays(form):
    stays = HOSPITAL.stays.filter(minutes("discharged_at") >= (form.minutes or 0))
    return stays.with_columns(pl.col("stay_id").cast(str))


def written(form):
    records = HOSPITAL.records(superseded=form.corrections).with_columns(
        pl.col("stay_id").cast(str), *map(minutes, ("time", "known_time", "end_time"))
    )
    if form.minutes:
        records = records.filter(pl.col("time").is_between(0, form.minutes))
    records = records.join(carried_stays(form), "stay_id", how="semi")
    return records.filter(~pl.col("variable").is_in(form.lacks))


def read(dataset, form):
    events = own_ids(pl.concat(map(pl.DataFrame, dataset.shards())))
    offsets = {"time": "offset", "known_time": "known_offset", "end_time": "end_offset"}
    times = {time: (pl.col(days) * 1440).round().cast(int) for time, days in offsets.items()}
    mapped = events.filter(pl.col("event") != pl.col("code"), ~pl.col("event").is_in(form.adds))
    return mapped.with_columns(variable="event", **times)


def assert_same(found, expected, columns):
    assert len(expected)
    assert_frame_equal(*(rows.select(columns).sort(columns) for rows in (found, expected)))


def test_every_built_in_source_is_compared():
    points = distribution("pulse-interop").entry_points.select(group="pulse_interop")
    assert set(FORMATS) == points.names


def test_stays_agree(dataset, source):
    found = own_ids(pl.DataFrame(dataset.stay_table)).with_columns(pl.col("age").floor().cast(int))
    expected = carried_stays(FORMATS[source])
    deaths = {"died_in_icu", "died_in_hospital"} & set(dataset.manifest.outcomes)
    assert_same(found, expected, ["stay_id", "age", "sex", *sorted(deaths)])


def test_measurements_agree(dataset, source):
    form = FORMATS[source]
    found, expected = (rows.filter(~IS_TREATMENT) for rows in (read(dataset, form), written(form)))
    assert_same(found, expected, [*RESULT, *["known_time"] * form.release_times, "value"])


def test_treatments_agree(dataset, source):
    form = FORMATS[source]
    found, expected = (rows.filter(IS_TREATMENT) for rows in (read(dataset, form), written(form)))
    is_marked = pl.col("variable").str.contains(form.marks)
    if len(intervals := expected.filter(~is_marked)):
        ended = found.filter(~is_marked).drop_nulls("end_time")
        assert_same(ended, intervals, [*RESULT, "end_time", "value"])

    # Every treatment shows from its start, and never while it is not running.
    given = found.filter(pl.col("value").ne_missing(0)).with_row_index()
    assert expected.join(given, RESULT, how="anti").is_empty()
    spans = expected.select("stay_id", "variable", start="time", end="end_time")
    running = given.join(spans, RESULT[:2]).filter(pl.col("time").is_between("start", "end"))
    assert running["index"].n_unique() == len(given)
    if len(rates := expected.filter(is_marked).drop_nulls("value")):
        assert_same(given.join(rates, RESULT, how="semi"), rates, [*RESULT, "value"])
