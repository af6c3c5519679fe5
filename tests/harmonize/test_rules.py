"""The rules that hold for every dataset, on arbitrary untidy records."""

import os
import subprocess
import sys
from tempfile import TemporaryDirectory
from unittest.mock import patch

import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st

import pulse_interop as pi
from pulse_interop.harmonize.engine.budget import Budget
from pulse_interop.schemas.cut import known_at
from pulse_interop.schemas.variables import variables
from tests.harmonize.invented import at, convert, record, same_tables, stay

STAYS = [
    stay(discharged_at=at(30)),
    stay(stay_id="2", admitted_at=at(40), discharged_at=None),
    stay(stay_id="3", patient_id="q"),
]
ITEMS = [
    ("hr", None),
    ("lact", "mmol/L"),
    ("lact", "mg/dL"),
    ("lact", "?"),
    ("weight", "kg"),
    ("norepi", "mcg/min"),
    ("other", "mg"),
    (None, None),
]


def maybe(*choices):
    return st.sampled_from([None, *choices])


@st.composite
def records(draw, hours=(-30, 1, 1, 1, 20, 24, 45)):
    (code, unit), hour = draw(st.sampled_from(ITEMS)), draw(st.sampled_from(hours))
    return record(
        code,
        hour,
        draw(maybe(0.0, 2.0, 50.0, 80.0, 1e6)),
        unit,
        stay_id=draw(maybe("1", "1", "3", "9")),
        patient_id="p",
        known_time=draw(maybe(at(hour), at(hour + 3), at(hour + 30))),
        end_time=draw(maybe(at(hour + 1), at(hour + 40))),
        amount=draw(maybe(1.0, 2.0)),
        text=draw(maybe("a")),
        revises=draw(maybe(True)),
        provisional=draw(maybe(None, True)),
        drop=draw(maybe(None, None, None, "entered in error")),
    )


many_records = st.lists(records(), min_size=20, max_size=60)


@given(many_records)
def test_rows_read_are_events_kept_plus_rows_dropped(rows):
    dataset = convert(rows, STAYS)
    audit = dataset.audit().query("table == 'events'")
    assert audit["rows"].sum() == len(rows) == dataset.manifest.counts["rows_read"]
    assert audit[audit["reason"].isna()]["rows"].sum() == len(dataset.events())


@given(many_records, st.randoms(), st.integers(1, 4))
def test_the_output_does_not_depend_on_order_parts_shards_or_workers(rows, random, parts):
    shuffled = random.sample(rows, len(rows))
    tiny = Budget(workers=parts, run_bytes=1, shard_rows=1)
    with TemporaryDirectory() as folder, patch.object(Budget, "of", return_value=tiny):
        on_disk = convert(shuffled, STAYS, parts=parts, out=f"{folder}/dataset")
        assert same_tables(on_disk, convert(rows, STAYS))


@given(many_records)
def test_a_mapped_event_has_its_one_unit_and_a_possible_value(rows):
    events = convert(rows, STAYS).events()
    for event in events[events["event"].isin(variables())].itertuples():
        variable = variables()[event.event]
        assert event.unit == variable.unit
        assert variable.is_treatment or variable.minimum <= event.value <= variable.maximum


@given(st.floats(0.1, 60))
def test_every_possible_value_is_kept_as_it_is(value):
    assert convert([record("lact", 1, value, "mmol/L")]).events()["value"].tolist() == [value]


@given(many_records, st.lists(records(hours=(-1, 1, 20, 24, 25)), max_size=20))
def test_what_is_learned_later_never_changes_what_was_known(rows, late):
    def known(dataset):
        return known_at(pa.concat_tables(dataset.shards()), 24).filter(
            pa.compute.field("stay_id") != "2"
        )

    running = [row for row in rows if row["end_time"] and row["end_time"] > at(24)]
    changed = [row | {"end_time": at(99), "amount": 7.0} if row in running else row for row in rows]
    changed += [row | {"known_time": at(24.01)} for row in late]
    assert known(convert(changed, STAYS)).equals(known(convert(rows, STAYS)))


def test_the_output_does_not_depend_on_zone_locale_or_hash_seed(demo, open_data, tmp_path):
    elsewhere = {"TZ": "Australia/Lord_Howe", "LC_ALL": "C", "PYTHONHASHSEED": "7"}
    command = ["convert", "--source", "mimic-iv", open_data / "mimic-iv-demo", "--workers", "1"]
    subprocess.run(
        [sys.executable, "-m", "pulse_interop", *command, "--out", tmp_path / "dataset"],
        env=os.environ | elsewhere,
        check=True,
    )
    assert same_tables(pi.open_dataset(tmp_path / "dataset"), demo("mimic-iv"))
