from datetime import datetime, timedelta

import pytest

import pulse_interop as pi
from pulse_interop.schemas.stays import OUTCOMES
from tests.tasks.worked import SECOND, dataset, hourly, label, labels_of, stay

DAY = 24
START = datetime(2150, 3, 1)


def dies_in_hospital(hour, **fields):
    return stay(
        los=min(hour, 26),
        died_in_hospital=True,
        death_offset=hour,
        hospital_discharge_offset=hour,
        **fields,
    )


def admitted(hour, patient, los=48, **fields):
    return stay(admitted_at=START + timedelta(hours=hour), patient_id=patient, los=los, **fields)


@pytest.mark.parametrize(
    ("task", "outcome"),
    [("mortality_hospital", "died_in_hospital"), ("mortality_icu", "died_in_icu")],
)
def test_mortality_is_the_recorded_outcome_and_null_when_unknown(task, outcome):
    stays = [stay(**{outcome: died}) for died in (True, False, None)]
    assert labels_of(task, *stays) == [1, 0, None]


def test_death_on_the_ward_is_a_hospital_death_but_no_icu_death():
    assert labels_of("mortality_hospital", dies_in_hospital(200)) == [1]
    assert labels_of("mortality_icu", dies_in_hospital(200)) == [0]


def test_mortality_48h_covers_hours_36_to_84():
    deaths = [30, 36, 36 + SECOND, 84, 84 + SECOND]
    assert labels_of("mortality_48h", *map(dies_in_hospital, deaths)) == [None, None, 1, 1, 0]


def test_mortality_48h_counts_only_the_time_in_hospital():
    home_before_the_window = stay(los=25, hospital_discharge_offset=36)
    dies_at_home = stay(los=25, hospital_discharge_offset=40, death_offset=60)
    open_stay = {"los": None, "died_in_hospital": None, "hospital_discharge_offset": None}
    assert labels_of(
        "mortality_48h",
        home_before_the_window,
        dies_at_home,
        stay(observed_until=83, **open_stay),
        stay(observed_until=84, **open_stay),
        stay(died_in_hospital=True),
    ) == [None, 0, None, 0, None]


def test_mortality_30d_counts_from_admission_to_the_hospital():
    def dies(hour):
        return stay(hospital_admission_offset=-2 * DAY, death_offset=hour)

    assert labels_of("mortality_30d", dies(28 * DAY), dies(28 * DAY + SECOND)) == [1, 0]


def test_mortality_30d_is_null_unless_the_patient_was_followed_that_long():
    assert labels_of(
        "mortality_30d",
        stay(follow_up_offset=30 * DAY),
        stay(follow_up_offset=30 * DAY - SECOND),
        stay(follow_up_offset=None),
        stay(hospital_admission_offset=None),
        stay(hospital_admission_offset=-29 * DAY),
        stay(died_in_hospital=True),
    ) == [0, None, None, None, None, None]


@pytest.mark.parametrize(("task", "hours"), [("los_3d", 72), ("los_7d", 168)])
def test_a_long_stay_is_strictly_longer_and_an_open_one_is_known_once_past_it(task, hours):
    assert labels_of(
        task,
        stay(los=hours),
        stay(los=hours + SECOND),
        stay(los=None, observed_until=hours),
        stay(los=None, observed_until=hours + SECOND),
    ) == [0, 1, None, 1]


def test_the_hospitals_stay_stands_in_for_the_icus_only_when_asked():
    no_icu_discharge = dataset(
        stay(los=None, observed_until=48, hospital_discharge_offset=5 * DAY),
        outcomes=["hospital_discharge_offset"],
    )
    assert "--hospital-los" in label(no_icu_discharge, "los_3d", cohort="all").unavailable["los_3d"]
    asked = label(no_icu_discharge, "los_3d,los_7d", cohort="all", hospital_los=True)
    assert asked.table.to_pylist() == [{"stay_id": "0", "hour": 24, "los_3d": 1, "los_7d": 0}]


def test_a_length_of_stay_already_reached_at_the_prediction_is_no_task():
    result = label(dataset(stay()), "los_3d", hours=72, cohort="all")
    assert result.unavailable == {"los_3d": "the answer is known by hour 72"}


def test_readmission_is_another_icu_stay_within_30_days_of_leaving():
    assert labels_of(
        "readmission_30d",
        admitted(48 + 30 * DAY, "on the last day"),
        admitted(0, "on the last day"),
        admitted(0, "too late"),
        admitted(48 + 30 * DAY + SECOND, "too late"),
    ) == [0, 1, 0, 0]


def test_readmission_is_null_after_death_in_the_icu_or_short_follow_up():
    assert labels_of(
        "readmission_30d",
        admitted(0, "died in the ICU", died_in_icu=True),
        admitted(0, "lost", follow_up_offset=20 * DAY),
        admitted(0, "still here", los=None, observed_until=50),
        admitted(0, "died at home", death_offset=10 * DAY, follow_up_offset=20 * DAY),
    ) == [None, None, None, 0]


def test_a_readmission_counts_even_if_it_is_too_short_for_the_cohort():
    stays = dataset(admitted(0, "a"), admitted(100, "a", los=2))
    assert label(stays, "readmission_30d", cohort="all").table.to_pydict() == {
        "stay_id": ["0"],
        "hour": [24],
        "readmission_30d": [1],
    }


def test_tasks_after_discharge_are_unavailable_without_a_stated_follow_up():
    in_hospital_only = dataset(
        admitted(0, "a", death_offset=100), outcomes=set(OUTCOMES) - {"follow_up_offset"}
    )
    result = label(in_hospital_only, "mortality_30d,readmission_30d", cohort="all")
    assert result.table.column_names == ["stay_id", "hour"]
    assert set(result.unavailable.values()) == {"no follow-up after discharge is stated"}


def test_a_long_stay_has_no_label_once_past_its_limit():
    assert hourly("los_3d", stay(los=74), "70..74") == [1, 1, None, None, None]


def test_the_remaining_stay_counts_down_from_at_most_a_week():
    assert hourly("remaining_los", stay(los=170.5), "1,2,3,170") == [168, 168, 167.5, 0.5]
    assert hourly("remaining_los", stay(los=None, observed_until=170), "2,3") == [168, None]
    left_on_a_date = stay(los=190, observed_until=170)
    assert hourly("remaining_los", left_on_a_date, "2,3") == [168, None]


def test_the_window_of_a_death_moves_with_the_hour():
    assert hourly("mortality_48h", dies_in_hospital(70), "9..11") == [0, 1, 1]


@pytest.mark.parametrize(("task", "day"), [("mortality_48h", 3), ("mortality_30d", 30)])
def test_a_death_with_only_a_date_has_no_label_if_the_window_ends_on_that_day(task, day):
    """Admitted at 06:00, so the windows end at 18:00 on day 3, and at 06:00 on day 30."""

    def died_by_the_end_of(day):
        hour = (day + 1) * 24 - 6
        dates = {"admitted_at": datetime(2150, 3, 1, 6), "hospital_discharge_offset": hour}
        return stay(los=30, died_in_hospital=True, death_offset=hour, **dates)

    stays = dataset(*map(died_by_the_end_of, (day - 1, day, day + 1)))
    assert pi.labels(stays, tasks=task, cohort="all")[task].fillna(-1).tolist() == [1, -1, 0]
