from datetime import date

import pytest

import pulse_interop as pi
from tests.harmonize.invented import at, convert, reasons, record, stay


def only_stay(records=(), **fields):
    return convert(records, [stay(**fields)]).stay_table.to_pylist()[0]


def test_discharge_before_admission_leaves_the_stay_out():
    dataset = convert([record("hr", 1, 80)], [stay(discharged_at=at(-1)), stay(stay_id="2")])
    assert dataset.stays()["stay_id"].tolist() == ["2"]
    assert reasons(dataset, "stays") == {"discharged before admission": 1}
    assert reasons(dataset) == {"not of an ICU stay": 1}


def test_a_stay_listed_twice_never_multiplies_events():
    assert len(convert([record("hr", 1, 80)], [stay(), stay()]).events()) == 1
    with pytest.raises(pi.InputError, match='Stay "1" is listed more than once'):
        convert([], [stay(), stay(discharged_at=at(5))])


def test_an_input_with_no_usable_stay_says_why():
    with pytest.raises(pi.InputError, match="discharged before admission: 1"):
        convert([], [stay(discharged_at=at(-1))])


def test_unknown_outcomes_are_null():
    found = only_stay()
    assert [found[name] for name in ("died_in_icu", "died_in_hospital", "death_offset")] == [
        None
    ] * 3


def test_the_death_flag_may_be_text_but_not_any_text():
    assert only_stay(died_in_hospital="1")["died_in_hospital"] is True
    with pytest.raises(pi.InputError, match='"perhaps" in died_in_hospital'):
        only_stay(died_in_hospital="perhaps")


@pytest.mark.parametrize("death", [{"death_date": date(2150, 3, 3)}, {"died_at": at(-14)}])
def test_a_death_dated_on_the_day_of_admission_is_that_day_not_before(death):
    assert only_stay(**death)["death_offset"] == 10 / 24
    in_hospital = only_stay(**death, died_in_hospital=True, hospital_discharged_at=at(6))
    assert in_hospital["death_offset"] == 6 / 24


def test_a_hospital_death_dated_on_the_day_that_the_icu_stay_ended_is_an_icu_death():
    found = only_stay(died_in_hospital=True, death_date=at(72).date())
    assert (found["died_in_icu"], found["death_offset"]) == (True, 3)


def test_a_death_years_earlier_is_flagged_and_proves_no_survival():
    dataset = convert([], [stay(death_date=date(2140, 1, 1), followed_until=at(9000))])
    assert dataset.stays()[["death_offset", "follow_up_offset"]].isna().all(axis=None)
    assert dataset.audit()["note"].tolist() == ["death before admission, left unknown"]


@pytest.mark.parametrize(("hour", "in_icu"), [(71, True), (72, True), (73, False)])
def test_icu_death_follows_from_the_time_of_death(hour, in_icu):
    assert only_stay(died_in_hospital=True, died_at=at(hour))["died_in_icu"] is in_icu


def test_a_stay_with_no_recorded_end_ends_at_its_last_heart_rate():
    rows = [record("hr", 36, 80), record("sbp", 48, 100)]
    found = only_stay(rows, discharged_at=None, ends_with_record=True, died_in_icu=True)
    assert (found["los"], found["death_offset"]) == (1.5, 1.5)


def test_sex_is_read_in_common_spellings_and_never_from_a_number():
    spellings = {"F": "female", " Male": "male", "Unknown": None}
    assert {written: only_stay(sex=written)["sex"] for written in spellings} == spellings
    with pytest.raises(pi.InputError, match="spelling of sex"):
        only_stay(sex="1")


def test_a_hospital_stays_diagnoses_go_to_each_of_its_icu_stays():
    later = stay(stay_id="2", hospital_stay_id="h", admitted_at=at(80), discharged_at=at(90))
    stays = [stay(hospital_stay_id="h"), later]
    diagnoses = [
        {"hospital_stay_id": "h", "system": "icd9", "code": "038.9"},
        {"stay_id": "2", "system": "icd10", "code": "i10 "},
        {"hospital_stay_id": "other", "system": "icd9", "code": "4019"},
    ]
    dataset = convert([], stays, diagnoses)
    assert dataset.diagnoses().to_numpy().tolist() == [
        ["1", "icd9", "0389"],
        ["2", "icd10", "I10"],
        ["2", "icd9", "0389"],
    ]
    assert reasons(dataset, "diagnoses") == {"not of an ICU stay": 1}
