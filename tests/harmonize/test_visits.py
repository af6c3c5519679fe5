"""Admission is on 3 March at 14:00, so hours 10, 34, 58 and 82 are midnights."""

from datetime import date, datetime

import pytest

import pulse_interop as pi
from tests.harmonize.invented import at, convert, hours, notes, reasons, record, stay


def visit(name, start, end, **fields):
    return stay(stay_id=name, admitted_at=at(start), discharged_at=end and at(end), **fields)


def test_transfers_are_one_stay_that_holds_each_visits_records_and_diagnoses():
    visits = [visit(*times, may_merge=True) for times in (("a", 0, 5), ("b", 5, 9), ("c", 9.5, 20))]
    rows = [{"stay_id": "b", "code": "hr", "offset": 1 / 24, "value": 80}]
    dataset = convert(rows, visits, [{"stay_id": "b", "system": "icd10", "code": "I10"}])
    assert (dataset.stays()["stay_id"].tolist(), hours(dataset.stays(), "los")) == (
        ["a", "c"],
        [9, 10.5],
    )
    assert (hours(dataset.events()), dataset.diagnoses()["stay_id"].tolist()) == ([6], ["a"])
    assert hours(convert([], visits, transfer_gap=30).stays(), "los") == [20]


def test_an_encounter_with_two_icu_stays_gives_each_its_own_records():
    visits = [visit("e", 0, 5, may_merge=True), visit("e", 50, 60, may_merge=True)]
    events = convert([record("hr", hour, 80, stay_id="e") for hour in (2, 53)], visits).events()
    assert (events["stay_id"].tolist(), hours(events)) == (["e", "e#2"], [2, 3])


def test_a_chosen_visit_brings_its_whole_stay():
    visits = [
        visit(name, start, start + 5, may_merge=True, is_chosen=name == "b")
        for name, start in (("a", 0), ("b", 5), ("c", 50))
    ]
    assert hours(convert([], visits).stays(), "los") == [10]


def test_overlapping_stays_are_one_and_twins_are_refused():
    assert hours(convert([], [visit("a", 0, 30), visit("b", 20, 50)]).stays(), "los") == [50]
    with pytest.raises(pi.InputError, match="begin together"):
        convert([], [visit("a", 0, 30), visit("b", 0, 30)])


@pytest.mark.parametrize("other", [visit("b", 5, 40, age=60), visit("b", 90, 99, age=25)])
def test_one_patient_id_for_two_sites_patients_is_refused(other):
    with pytest.raises(pi.InputError, match="put the site into the patient_id"):
        convert([], [visit("a", 0, 30, site="north", age=60), other | {"site": "south"}])


@pytest.mark.parametrize(
    "end",
    [
        {"discharged_at": None},
        {"discharged_at": datetime(9999, 12, 31)},
        {"discharged_at": datetime(1900, 1, 1)},
        {"is_open": True},
        {"destination": "Still a patient"},
    ],
)
def test_an_open_stay_has_no_length_and_no_survivor(end):
    dataset = convert([record("hr", 5, 80)], [stay(**end, died_in_icu=0, died_in_hospital=0)])
    assert dataset.stays()[["los", "died_in_icu", "died_in_hospital"]].isna().all(axis=None)
    assert notes(dataset, "stays") == {"marked alive but not discharged, outcome left unknown": 1}
    assert len(dataset.events()) == 1


def test_a_stay_with_a_date_of_discharge_lasts_into_that_day():
    dated = stay(discharged_at=date(2150, 3, 6))
    dataset = convert([record("hr", 65, 80)], [dated])
    stays = dataset.stays()
    assert (hours(stays, "observed_until"), hours(stays, "los")) == ([65], [82])
    died = convert([], [dated | {"died_in_hospital": True, "died_at": at(70)}]).stays()
    assert (died["died_in_icu"].tolist(), hours(died, "los")) == ([True], [70])


def test_a_discharge_at_midnight_stands_unless_charting_goes_on():
    at_midnight = [stay(discharged_at=at(58))]
    assert hours(convert([record("hr", 57, 80)], at_midnight).stays(), "los") == [58]
    assert hours(convert([record("hr", 60, 80)], at_midnight).stays(), "los") == [82]


def test_a_length_that_contradicts_the_times_is_refused():
    with pytest.raises(pi.InputError, match=r"los of 72 days.*discharged_at are 3 days apart"):
        convert([], [stay(los=72)])


def test_leaving_hospital_before_admission_leaves_the_outcome_unknown():
    dataset = convert([], [stay(hospital_discharged_at=at(-5), died_in_hospital=False)])
    assert dataset.stays()[["hospital_discharge_offset", "died_in_hospital"]].isna().all(axis=None)
    assert notes(dataset, "stays") == {"left hospital before admission, outcome left unknown": 1}
    assert reasons(dataset, "stays") == {}


def test_the_age_that_hides_a_patient_over_89_is_90():
    assert convert([], [stay(age=300)]).stays()["age"].tolist() == [90]
