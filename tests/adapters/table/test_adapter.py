import sqlite3
from contextlib import closing
from datetime import datetime

import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import pulse_interop as pi
from pulse_interop.adapters.registry import open_adapter
from pulse_interop.adapters.table import Table
from pulse_interop.schemas.variables import variables
from pulse_interop.tables import TEXT, read_file
from pulse_interop.testing import synthetic_hospital
from pulse_interop.testing.writers import table as writer
from tests.adapters.table.tables import LONG, STAYS, VITALS, rows


def test_every_variable_maps_by_its_own_name():
    mapping = read_file(Table.mappings[0], {"code": TEXT, "variable": TEXT}).to_pydict()
    assert mapping["code"] == mapping["variable"]
    assert set(mapping["code"]) == set(variables())


def test_a_long_table_with_the_usual_names_needs_no_options(convert):
    dataset = convert()
    assert rows(dataset) == VITALS
    assert rows(dataset, "code") == [("table/HR",), ("table/temp",)]
    assert dataset.stays().loc[0, ["age", "sex", "los"]].tolist() == [70, "female", 2.5]
    assert set(dataset.manifest.outcomes) == {"los", "died_in_hospital"}


def test_options_name_a_sites_files_and_columns(convert, tmp_path):
    files = {
        "ICU Stays.csv": "Fall;Eintritt;Verstorben\n1.0;08/03/2150 00:00;yes\n",
        "vitals.csv": "Fall;Minute;Item;Wert\n1;360;Puls;80,5\n",
        "labs.csv": "Fall;Minute;Item;Wert\n1;720;Krea;88,4\n",
        "site.csv": "code,variable,unit\nPuls,hr,\ntable/Krea,crea,umol/L\n",
    }
    dataset = convert(
        files=files,
        mapping=tmp_path / "site.csv",
        **{"stays": "ICU Stays.csv", "events": "vitals,labs", "dates": "dmy", "stay_id": "Fall"},
        **{"admitted_at": "Eintritt", "died_in_hospital": "Verstorben", "code": "Item"},
        **{"offset": "Minute", "offset_unit": "minutes", "value": "Wert"},
    )
    assert rows(dataset) == [("hr", 0.25, 80.5), ("crea", 0.5, pytest.approx(1, abs=1e-3))]
    stay = dataset.stay_table.to_pylist()[0]
    assert (stay["admitted_at"], stay["died_in_hospital"]) == (datetime(2150, 3, 8), True)


def test_a_wide_table_has_a_column_for_each_variable_but_none_for_an_outcome(convert):
    wide = (
        "stay_id,time,HR,Temp (°F),died_in_hospital,age\n"
        "1,2150-03-08 06:00,80,,0,70\n1,2150-03-08 12:00,NA,98.6,0,70\n"
    )
    assert rows(convert(STAYS, wide)) == VITALS
    assert rows(convert(STAYS, wide, variables="hr")) == VITALS[:1]


def test_a_zero_in_a_treatments_column_is_not_a_treatment(convert):
    wide = "stay_id,offset,mech_vent\n1,0.25,0\n1,0.5,1\n"
    (_, _, off), (_, _, on) = rows(convert(STAYS, wide))
    assert off == 0
    assert on != 0


def test_bounds_and_words_keep_their_text(convert):
    more = "1,2150-03-08 13:00,tnt,<0.01,ng/mL\n1,2150-03-08 14:00,rhythm,sinus,\n"
    assert rows(convert(STAYS, LONG + more), "event", "value", "text")[2:] == [
        ("tnt", 0.01, "<0.01"),
        ("table/rhythm", None, "sinus"),
    ]


def test_a_date_of_death_on_the_day_of_discharge_is_a_death_at_discharge(convert):
    stays = STAYS.replace("died_in_hospital", "died_at").replace(",0\n", ",2150-03-10\n")
    assert convert(stays).stays().loc[0, "death_offset"] == 2.5


def test_a_date_of_death_among_times_is_not_taken_for_its_midnight(convert):
    stays = (
        "stay_id,admitted_at,died_at\n"
        "1,2150-03-08 00:00,2150-03-10\n2,2150-03-08 00:00,2150-03-10 06:00\n3,2150-03-08 00:00,\n"
    )
    assert convert(stays).stays()["death_offset"].fillna(-1).tolist() == [3, 2.25, -1]


@pytest.mark.parametrize("date", ["2150-03-09", "9.3.2150", "9 Mar 2150", "21500309"])
def test_an_event_with_a_date_alone_is_known_when_that_day_ends(convert, date):
    dataset = convert(STAYS, f"{LONG}1,{date},hr,90,\n1,{date} 00:00,resp,20,\n")
    found = set(rows(dataset, "event", "offset", "known_offset"))
    assert found == {("hr", 0.25, 0.25), ("temp", 0.5, 0.5), ("hr", 1, 2), ("resp", 1, 1)}


@pytest.mark.parametrize("kind", [pa.date32(), pa.string()])
def test_a_wide_frame_of_dates_is_known_a_day_at_a_time(kind):
    stays = pa.table({"stay_id": [1], "admitted_at": [datetime(2150, 3, 8, 12)], "los": [3]})
    days = pa.array(["2150-03-08", "2150-03-09"]).cast(kind)
    events = pa.table({"stay_id": [1, 1], "time": days, "hr": [80, 90]})
    dataset = pi.convert("table", {"stays": stays, "events": events})
    assert rows(dataset, "offset", "known_offset") == [(-0.5, 0.5), (0.5, 1.5)]


def test_a_release_or_an_end_with_a_date_alone_comes_at_the_end_of_that_day(convert):
    events = (
        "stay_id,time,known_time,end_time,code,value\n"
        "1,2150-03-08 06:00,2150-03-08,,resp,20\n"
        "1,2150-03-08 12:00,,2150-03-08,mech_vent,1\n"
        "1,2150-03-09,2150-03-09 06:00,,hr,80\n"
    )
    found = rows(convert(STAYS, events), "known_offset", "end_offset")
    assert found == [(1, None), (0.5, 1), (1.25, None)]


@pytest.mark.parametrize(
    ("stays", "events", "options", "message"),
    [
        (STAYS.replace("stay_id", "id"), LONG, {}, "--set stay_id=COLUMN"),
        (STAYS.replace("admitted_at", "intime"), LONG, {}, "--set admitted_at=COLUMN"),
        (STAYS, LONG.replace("code", "item"), {}, "--set code=COLUMN"),
        (STAYS, LONG.replace("value", "result"), {}, "--set value=COLUMN"),
        (STAYS, LONG.replace("time", "when"), {}, "--set time=COLUMN"),
        (STAYS, LONG, {"age": "years"}, 'option age names "years"'),
        (STAYS, LONG, {"events": "labs"}, 'no table or file "labs"'),
        (STAYS.replace(",0\n", ",2\n"), LONG, {}, 'line 2: "2" in died_in_hospital'),
        (
            STAYS,
            LONG.replace("80,", "80 bpm,").replace("6,", "6 F,"),
            {},
            'not numbers, such as "80',
        ),
        (STAYS, LONG.replace("98.6", '"1,234"'), {}, "decimals or thousands"),
        (STAYS, LONG.replace("98.6", "(3.5)"), {}, "may or may not be negative"),
    ],
)
def test_a_message_says_what_to_fix(convert, stays, events, options, message):
    with pytest.raises(pi.InputError, match=message):
        convert(stays, events, **options)


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame, pa.table])
def test_frames_in_memory_are_read(frame):
    stays = frame({"stay_id": [1], "admitted_at": [datetime(2150, 3, 8)]})
    times = ["2150-03-08 06:00", "2150-03-08 12:00"]
    events = frame({"stay_id": [1.0, 1.0], "time": times, "hr": [80, None], "temp [C]": [None, 37]})
    assert rows(pi.convert("table", {"stays": stays, "events": events})) == VITALS


def test_a_pandas_index_and_mixed_values_are_read():
    stays = pd.DataFrame({"stay_id": ["a"], "los": [1]}).set_index("stay_id")
    events = pd.DataFrame({"stay_id": "a", "offset": [0, 1], "code": "hr", "value": [80, "<20"]})
    dataset = pi.convert("table", {"stays": stays, "events": events})
    assert rows(dataset) == [("hr", 0, 80), ("hr", 1, 20)]


def test_tables_in_a_database_are_read(convert, tmp_path):
    convert()
    with closing(sqlite3.connect(tmp_path / "site.sqlite")) as connection:
        for name in ("stays", "events"):
            pd.read_csv(tmp_path / f"{name}.csv").to_sql(name, connection, index=False)
    assert rows(pi.convert("table", tmp_path / "site.sqlite")) == VITALS


def test_a_datasets_own_frames_convert_to_the_same_dataset(tmp_path):
    dataset = pi.convert("table", writer.write(synthetic_hospital(20), tmp_path / "site"))
    held = dataset.events()[["superseded_offset", "end_offset", "amount"]].notna().any()
    assert held.all()
    again = pi.convert("table", {"stays": dataset.stays(), "events": dataset.events()})
    pd.testing.assert_frame_equal(again.stays(), dataset.stays())
    pd.testing.assert_frame_equal(again.events(), dataset.events())


@pytest.mark.parametrize("source", ["mimic-iv", "fhir"])
def test_a_real_sources_frames_convert_to_the_same_dataset(demo, source):
    dataset = demo(source)
    stays = dataset.stays()[:8]
    events = dataset.events(stays["stay_id"])
    again = pi.convert("table", {"stays": stays, "events": events})
    pd.testing.assert_frame_equal(again.stays(), stays)

    # Cells are trimmed, and FHIR's ties go by resource ids that a dataset does not keep.
    found, expected = (
        rows.assign(text=rows["text"].str.strip()).sort_values(list(rows), ignore_index=True)
        for rows in (again.events(), events)
    )
    pd.testing.assert_frame_equal(found, expected)


def test_a_dataset_inside_its_sources_folder_is_no_input_of_the_next_run(convert, tmp_path):
    convert(out=tmp_path / "dataset")
    assert rows(convert(out=tmp_path / "dataset", overwrite=True)) == VITALS


def test_with_a_moment_a_database_sends_only_the_current_patients_events(tmp_path):
    stays = pd.DataFrame(
        [
            (1, 7, "2150-01-01 08:00", "2150-01-03 08:00"),
            (2, 8, "2150-03-01 08:00", None),
            (3, 9, "2150-03-07 08:00", "2150-03-08"),
            (4, 10, "2150-04-01 08:00", None),
        ],
        columns=["stay_id", "patient_id", "admitted_at", "discharged_at"],
    )
    with closing(sqlite3.connect(tmp_path / "site.db")) as connection:
        stays.to_sql("stays", connection, index=False)
        stays[["stay_id"]].assign(offset=0.5, hr=80).to_sql("events", connection, index=False)
    with closing(open_adapter("table", str(tmp_path / "site.db"), {})) as adapter:
        adapter.moment = datetime(2150, 3, 8, 20)
        [records] = [batch for part in adapter.parts() for batch in adapter.records(part)]
    assert records["stay_id"].to_pylist() == ["2", "3"]
