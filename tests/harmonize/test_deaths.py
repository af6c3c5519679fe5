import polars as pl
import pytest

import pulse_interop as pi
from pulse_interop.tasks.outcomes import _dies_in_hospital
from tests.harmonize.invented import Written, at, convert, hours, record, stay

IN_HOSPITAL = {"hospital_admitted_at": at(-5), "hospital_discharged_at": at(200)}


def outcome(deaths=(), **fields):
    listed = [{"patient_id": "p", "died_at": hour and at(hour)} for hour in deaths]
    [found] = convert([], [stay(**fields)], deaths=listed).stay_table.to_pylist()
    return found["died_in_icu"], found["died_in_hospital"]


@pytest.mark.parametrize(
    ("evidence", "died"),
    [
        ({}, None),
        ({"hospital_destination": "local code 7"}, None),
        ({"died_in_hospital": False}, False),
        ({"hospital_destination": "Skilled nursing facility"}, False),
        ({"records_deaths": True}, False),
        ({"deaths": [900]}, False),
        ({"records_deaths": True, "deaths": [None]}, None),
        ({"records_deaths": True, "hospital_stay_is_open": True}, None),
        ({"hospital_destination": "local code 7", "deaths": [200]}, True),
        ({"hospital_destination": "Expired"}, True),
    ],
)
def test_a_survivor_needs_evidence_and_a_death_outweighs_an_unknown_destination(evidence, died):
    assert outcome(**IN_HOSPITAL, **evidence)[1] is died


def test_a_later_admission_is_a_sign_of_life():
    again = stay(stay_id="2", admitted_at=at(900), discharged_at=at(950))
    found = convert([], [stay(**IN_HOSPITAL), again]).stay_table
    assert found["died_in_hospital"].to_pylist() == [False, None]


def test_a_false_earlier_death_does_not_hide_the_real_one():
    assert outcome([-9000, 72], records_deaths=True) == (True, True)


def test_a_record_of_the_icu_alone_says_nothing_of_the_hospital():
    assert outcome([150], destination="Ward", records_deaths=True) == (False, None)
    assert outcome(destination="Ward", records_deaths=True) == (False, None)


def test_an_outcome_that_is_known_only_of_the_dead_is_not_offered(monkeypatch, caplog):
    monkeypatch.setattr(Written, "outcomes", ("died_in_icu", "died_in_hospital"))
    stays = [
        stay(stay_id=str(number), patient_id=None, destination=destination)
        for number, destination in enumerate(["Died", "Ward", "Ward"])
    ]
    dataset = convert([], stays)
    assert dataset.manifest.outcomes == ["died_in_icu"]
    assert "died_in_hospital is left out" in caplog.text
    assert pi.labels(dataset, tasks="mortality_icu", cohort="all")["mortality_icu"].sum() == 1


@pytest.mark.parametrize(("last_seen", "label"), [(59, None), (61, 0)])
def test_a_death_with_only_a_date_is_not_labelled_where_its_hour_matters(last_seen, label):
    """The day of the death is hours 58 to 82, and the window is hours 24 to 60."""
    stays = [stay(discharged_at=at(60).date(), died_in_icu=True)]
    stays.append(stay(stay_id="2", patient_id="q", discharged_at=at(99).date(), died_in_icu=True))
    dataset = convert([record("hr", last_seen, 80)], stays)
    died = _dies_in_hospital(pl.lit(24 * 3600), pl.lit(60 * 3600))
    assert pl.DataFrame(dataset.stay_table).select(died).to_series().to_list() == [label, 0]


def test_nobody_is_followed_beyond_the_extract():
    stays = [stay(**IN_HOSPITAL, extracted_at=at(251))]
    assert hours(convert([], stays, follow_up_days=365).stays(), "follow_up_offset") == [251]
