from datetime import UTC, datetime, timedelta, timezone

import pandas as pd
import polars as pl
import pytest

import pulse_interop as pi
from tests.harmonize.invented import Written, at, convert, hours, reasons, record, same_tables, stay


def test_a_row_goes_to_the_one_stay_that_holds_its_time():
    stays = [
        stay(discharged_at=at(30)),
        stay(stay_id="2", admitted_at=at(50), discharged_at=at(90)),
    ]
    rows = [record("hr", hour, 80, stay_id=None, patient_id="p") for hour in (29, 30, 40, 51, 91)]
    dataset = convert(rows, stays)
    events = dataset.events()
    assert list(zip(events["stay_id"], hours(events), strict=True)) == [
        ("1", 29),
        ("1", 30),
        ("2", -10),
        ("2", 1),
    ]
    assert reasons(dataset) == {"after the stay": 1}


def test_a_stay_left_open_ends_at_the_patients_next_admission():
    stays = [stay(discharged_at=None), stay(stay_id="2", admitted_at=at(500), discharged_at=None)]
    rows = [record("hr", hour, 80, stay_id=None, patient_id="p") for hour in (5, 512)]
    dataset = convert(rows, stays)
    assert dataset.events()["stay_id"].tolist() == ["1", "2"]
    assert hours(dataset.stays(), "observed_until") == [5, 12]
    assert dataset.stays()["los"].isna().all()


def test_an_offset_alone_cannot_choose_between_a_patients_stays():
    rows = [{"patient_id": "p", "offset": 0.5, "code": "hr", "value": 80}]
    assert hours(convert(rows).events()) == [12]
    with pytest.raises(pi.InputError, match="Give each record its stay_id"):
        convert(rows, [stay(), stay(stay_id="2", admitted_at=at(100), discharged_at=None)])


def test_a_treatment_charted_as_no_was_not_given():
    rows = [record("vent", 1, text="No"), record("vent", 2, text="yes"), record("vent", 3, 0)]
    assert convert(rows).events()["value"].fillna(-1).tolist() == [0, -1, 0]


def test_a_row_long_before_the_stay_is_dropped_and_time_zero_stays():
    dataset = convert([record("hr", -365 * 24, 80), record("hr", -24, 70), record("hr", 1, 90)])
    assert hours(dataset.events()) == [-24, 1]
    assert reasons(dataset) == {"over 24 hours before the stay": 1}


def test_ventilation_that_began_days_earlier_counts_from_the_start_of_the_window():
    events = convert([record("vent", -100, kind="procedure", end_time=at(10))]).events()
    assert (hours(events), hours(events, "end_offset")) == ([-24], [10])


def test_a_time_without_a_zone_is_taken_as_written_in_a_clock_change(monkeypatch):
    monkeypatch.setenv("TZ", "America/New_York")
    night = datetime(2150, 3, 8)
    stays = [stay(admitted_at=night, discharged_at=night + timedelta(days=1))]
    rows = [record("hr", 0, 80, time=night + timedelta(hours=hour)) for hour in (2.5, 4)]
    assert hours(convert(rows, stays).events()) == [2.5, 4]


def test_times_with_a_zone_are_instants():
    stays = [stay(admitted_at=at(0).replace(tzinfo=UTC), discharged_at=None)]
    rows = [record("hr", 0, 80, time=at(0).replace(tzinfo=timezone(timedelta(hours=-5))))]
    assert hours(convert(rows, stays).events()) == [5]


def test_equal_offsets_share_a_position():
    rows = [record("sbp", 2, 120), record("hr", 2, 80), record("hr", 3, 81), record("hr", -1, 79)]
    events = convert(rows).events()
    assert events["event"].tolist() == ["hr", "hr", "sbp", "hr"]
    assert events["position"].tolist() == [0, 1, 1, 2]


def test_the_sickest_values_stay_and_only_the_impossible_goes():
    rows = [
        record("temp", 1, 29, "C"),
        record("lact", 2, 20, "mmol/L"),
        record("po2", 3, 35, "mmHg"),
        record("temp", 4, 98.6, "deg F"),
        record("temp", 5, 99, "C"),
        record("other", 6, float("inf")),
    ]
    dataset = convert(rows)
    assert dataset.events()["value"].fillna(-1).tolist() == [29, 20, 35, 37, -1]
    assert reasons(dataset) == {"outside the possible range": 1}


def test_fio2_is_a_percentage_however_it_was_written():
    written = [(0.4, None), (40, "%"), (1, None), (1000, None)]
    rows = [record("fio2", hour, *cell) for hour, cell in enumerate(written)]
    dataset = convert([*rows, record("fio2 in torr", 9, 0.5, "torr")])
    assert dataset.events()["value"].tolist() == [40, 40, 100, 50]
    assert reasons(dataset) == {"outside the possible range": 1}


def test_a_unit_is_never_guessed():
    dataset = convert([record("lact", 1, 2), record("lact", 2, 2, "furlong"), record("lact", 3)])
    assert dataset.events().empty
    assert reasons(dataset) == {"unit missing or not convertible": 2, "no number": 1}


def test_an_unmapped_item_stays_under_its_code_with_one_token_for_its_unit():
    events = convert([record("x", 1, 5, "mg/dl"), record("x", 2, 6, "MG/DL")]).events()
    assert events[["event", "unit"]].to_numpy().tolist() == [["x", "mg/dL"]] * 2


def test_a_rate_uses_its_own_weight_or_the_last_one_known_and_never_a_later_one():
    rows = [
        record("norepinephrine", 1, 8, "mcg/min"),
        record("weight", 0, 50, "kg", known_time=at(2)),
        record("norepinephrine", 3, 8, "mcg/min"),
        record("norepinephrine", 4, 8, "mcg/min", weight=80),
        record("weight", 5, 100, "kg"),
        record("norepinephrine", 6, 0, "mL/h"),
    ]
    rates = convert(rows).events(variables="norepi_rate")
    assert rates["value"].fillna(-1).tolist() == [-1, 0.16, 0.1, 0]


def test_a_lab_without_a_release_time_is_delayed_and_nothing_is_known_early():
    rows = [
        record("lact", 1, 2, "mmol/L"),
        record("hr", 3, 80, known_time=at(2)),
        record("hr", 4, 1),
    ]
    assert hours(convert(rows, lab_delay=90).events(), "known_offset") == [2.5, 3, 4]


def lactate(value, known, **fields):
    return record("lact", 1, value, "mmol/L", known_time=at(known), **fields)


def test_a_correction_supersedes_from_the_time_that_it_is_known():
    rows = [lactate(9, 2), lactate(2, 5, revises=True), lactate(3, 7, revises=True)]
    assert hours(convert(rows).events().fillna({"superseded_offset": 0}), "superseded_offset") == [
        5,
        7,
        0,
    ]


def test_any_later_result_supersedes_a_provisional_one():
    events = convert([lactate(9, 2, provisional=True), lactate(2, 5), lactate(3, 6)]).events()
    assert events["superseded_offset"].notna().tolist() == [True, False, False]


def test_a_row_replaced_on_release_or_listed_twice_counts_once():
    rows = [lactate(9, 2), lactate(2, 2, revises=True), lactate(2, 2, revises=True)]
    rows += [record("urine", 3, 50, record=number) for number in (1, 1, 2)]
    rows += [record("urine", 4, 20)] * 2
    dataset = convert(rows)
    assert dataset.events()["value"].tolist() == [2, 50, 50, 20, 20]
    assert reasons(dataset) == {"repeats or is replaced by another row": 3}


def test_ids_and_codes_never_pass_through_a_float():
    big = 2**63 - 25
    rows = [record("0389", 1, stay_id=big), record("123456", 2, stay_id=None)]
    events = convert(rows, [stay(stay_id=big)]).events()
    assert events[["stay_id", "code"]].to_numpy().tolist() == [[str(big), "0389"]]


@pytest.mark.parametrize("library", [pd.DataFrame, pl.DataFrame])
def test_an_adapter_may_yield_pandas_or_polars(library):
    rows = [record("hr", 1, 80.0), record("temp", 2, 37.0, "C")]

    class Framed(Written):
        def stays(self):
            return library([stay()])

        def records(self, part):
            yield library(rows)

    assert same_tables(pi.convert(Framed, {"parts": [0], "diagnoses": None}), convert(rows))


@pytest.mark.parametrize(
    ("row", "message"),
    [
        (record("hr", 1, 80, valeu=1), "unknown columns valeu"),
        (record("hr", 1, 80, kind="vital"), '"vital" is no kind of record'),
        ({"stay_id": "1", "code": "hr"}, "no time or offset column"),
        (record("hr", 1, "high"), '"high" in value'),
    ],
)
def test_a_record_that_breaks_the_contract_is_named(row, message):
    with pytest.raises(pi.InputError, match=message):
        convert([row])
