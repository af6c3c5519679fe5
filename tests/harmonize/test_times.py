"""Admission is on 3 March at 14:00, so hours 10 and 34 are midnights."""

from datetime import UTC, date, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

import pulse_interop as pi
from tests.harmonize.invented import at, convert, hours, notes, record, stay

CHICAGO = ZoneInfo("America/Chicago")


def known(rows, stays=None, **options):
    return hours(convert(rows, stays, **options).events(), "known_offset")


def lactate(hour, **fields):
    return record("lact", hour, 2, "mmol/L", **fields)


def test_a_date_alone_is_known_when_its_day_ends():
    dataset = convert([record("hr", 0, 80, time=date(2150, 3, 4))])
    assert (hours(dataset.events()), hours(dataset.events(), "known_offset")) == ([10], [34])
    assert notes(dataset) == {"no time of day, so known at that day's end": 1}


def test_a_lab_at_midnight_waits_for_the_days_end_unless_its_release_is_stated():
    assert known([lactate(3), lactate(10)], lab_delay=60) == [4, 34]
    assert known([lactate(10, known_time=at(11.5))]) == [11.5]


def test_a_time_of_release_may_be_a_date_or_padded_too():
    assert known([lactate(3, known_time=date(2150, 3, 3))]) == [10]
    assert known([lactate(10, known_time=at(10))]) == [34]
    assert known([lactate(3, known_time=at(4)), lactate(9, known_time=at(10))]) == [4, 10]


def test_charting_at_midnight_stands_where_the_stay_has_clock_times():
    assert known([record("hr", hour, 80) for hour in (9, 10, 34)]) == [9, 10, 34]
    assert known([record("hr", 10, 80)]) == [10]
    assert known([record("hr", hour, 80) for hour in (10, 34)]) == [34, 58]


def test_daily_totals_at_midnight_are_not_excused_by_hourly_vital_signs():
    assert known([record("hr", 9, 80), record("urine", 10, 1800)]) == [9, 34]


def test_another_patients_clock_times_change_nothing():
    rows = [record("urine", 10, 1800), record("urine", 11, 50, stay_id="2")]
    assert known(rows, [stay(), stay(stay_id="2", patient_id="q")]) == [34, 11]


def test_an_offset_is_never_padded():
    rows = [{"stay_id": "1", "code": "lact", "offset": 10 / 24, "value": 2, "unit": "mmol/L"}]
    assert known(rows, lab_delay=0) == [10]


def test_midnight_is_local_and_a_day_may_have_23_hours():
    admitted = datetime(2024, 3, 9, 22, tzinfo=CHICAGO).astimezone(UTC)
    stays = [stay(admitted_at=admitted, discharged_at=None)]
    rows = [lactate(0, time=admitted + timedelta(hours=2))]
    assert known(rows, stays, timezone="America/Chicago") == [2 + 23]


def test_times_with_and_without_a_zone_need_the_sites_zone():
    stays = [stay(admitted_at=datetime(2024, 1, 5, 20, tzinfo=UTC), discharged_at=None)]
    rows = [record("hr", 0, 80, time=datetime(2024, 1, 5, 15))]
    with pytest.raises(pi.InputError, match="--set timezone="):
        convert(rows, stays)
    assert known(rows, stays, timezone="America/Chicago") == [1]


def test_a_period_with_only_an_end_happened_at_its_end():
    row = record("norepi", 0, 0.1, "mcg/kg/min", time=None, end_time=at(5))
    assert hours(convert([row]).events()) == [5]


def test_an_end_with_only_a_date_lasts_that_day():
    row = record("vent", 2, end_time=date(2150, 3, 4))
    assert hours(convert([row]).events(), "end_offset") == [34]


def test_labs_padded_to_local_midnight_and_stored_in_utc_need_the_sites_zone():
    stays = [{"stay_id": "1", "admitted_at": datetime(2030, 1, 1, 20, tzinfo=UTC), "los": 5}]
    labs = [
        {"stay_id": "1", "code": "lactate", "kind": "lab", "value": 2, "unit": "mmol/L"}
        | {"time": datetime(2030, 1, day, 6, tzinfo=UTC)}
        for day in (2, 3, 4)
    ]
    with pytest.raises(pi.InputError, match="all at 06:00 UTC"):
        convert(labs, stays)
    events = convert(labs, stays, timezone="America/Chicago").events()
    assert (events["known_offset"] - events["offset"]).tolist() == pytest.approx([1, 1, 1])
