import pytest

import pulse_interop as pi
from pulse_interop.schemas.errors import InputError

DIED = {"discharged_to_concept_id": 4216643}
TEN_PULSES = [{"measurement_id": number} for number in range(10)]
UNSAID = {"discharged_to_concept_id": 0}


def detail(number, start, end, concept=32037, **more):
    return {
        "visit_detail_id": number,
        "visit_detail_concept_id": concept,
        "visit_detail_start_datetime": f"2150-03-{start}",
        "visit_detail_end_datetime": end and f"2150-03-{end}",
        **more,
    }


def visit(number, start, end, concept, **more):
    return {
        "visit_occurrence_id": number,
        "visit_concept_id": concept,
        "visit_start_datetime": f"2150-03-{start}",
        "visit_end_datetime": f"2150-03-{end}",
        **more,
    }


def lengths(dataset):
    return dict(dataset.stays()[["stay_id", "los"]].values)


def only_stay(dataset):
    [stay] = dataset.stay_table.to_pylist()
    return stay


TRANSFERS = [
    detail(3, "04 14:00", "05 14:00", 4305366),
    detail(7, "03 14:00", "04 14:00"),
    detail(4, "03 20:00", "03 22:00"),
    detail(5, "05 14:00", "05 15:00", 9201),
    detail(6, "05 15:00", "06 03:00"),
]


def test_back_to_back_and_overlapping_transfers_are_one_stay(convert):
    assert lengths(convert(visit_detail=TRANSFERS)) == {"7": 2, "6": 0.5}


def test_a_site_can_bridge_a_gap_between_transfers(convert):
    assert list(lengths(convert({"transfer_gap": 60}, visit_detail=TRANSFERS))) == ["7"]


def test_an_event_counts_from_its_own_stay_and_once_for_a_person_listed_twice(convert):
    dataset = convert(
        person=[{}, {}],
        visit_detail=[*TRANSFERS, *TRANSFERS],
        measurement=[{"measurement_datetime": "2150-03-05 16:00"}],
    )
    assert dataset.events()[["stay_id", "offset"]].values.tolist() == [["6", 1 / 24]]
    assert dataset.stays()["age"].tolist() == [50, 50]


def test_a_visit_that_ends_before_it_starts_is_left_out_and_counted(convert):
    dataset = convert(visit_detail=[{}, detail(2, "08 10:00", "07 10:00")])
    assert lengths(dataset) == {"100": 3}
    assert "discharged before admission" in set(dataset.audit()["reason"])


def test_a_patient_still_in_the_icu_has_no_length_of_stay_or_outcome(convert):
    stay = only_stay(
        convert(
            visit_detail=[{"visit_detail_type_concept_id": 32220}],
            visit_occurrence=[{"visit_type_concept_id": 32220, **UNSAID}],
        )
    )
    assert (stay["los"], stay["observed_until"], stay["died_in_hospital"]) == (None, 3, None)


def test_an_icu_visit_of_its_own_takes_the_outcome_of_the_ward_visit_after_it(convert):
    visits = [
        visit(1, "03 14:00", "06 14:00", 32037),
        visit(2, "06 14:00", "09 14:00", 9201, **DIED),
        visit(3, "04 09:00", "04 09:30", 9202),
    ]
    billed = [{"visit_occurrence_id": 2, "condition_source_value": "I10"}]
    dataset = convert(visit_detail=None, visit_occurrence=visits, condition_occurrence=billed)
    stay = only_stay(dataset)
    assert (stay["los"], stay["hospital_discharge_offset"], stay["death_offset"]) == (3, 6, 6)
    assert (stay["died_in_icu"], stay["died_in_hospital"]) == (False, True)
    assert dataset.diagnoses()["code"].tolist() == ["I10"]


OWN_UNITS = {
    "visit_detail": [{"visit_detail_concept_id": 2000000007, "care_site_id": -5}],
    "care_site": [{"care_site_id": -5, "care_site_name": "4 West"}],
}


@pytest.mark.parametrize(
    "options",
    [{"icu_concepts": "2000000007"}, {"icu_care_sites": "-5"}, {"icu_care_sites": "4 west"}],
)
def test_options_name_a_sites_own_icus(convert, options):
    assert lengths(convert(options, **OWN_UNITS)) == {"100": 3}


def test_with_no_stay_the_message_shows_the_visits_there_and_the_options(convert):
    with pytest.raises(InputError) as caught:
        convert(**OWN_UNITS)
    assert "visit_detail: concept 2000000007, care site -5 4 West (1 visits)" in str(caught.value)
    assert "visit_occurrence: concept 9201" in str(caught.value)
    assert "--set icu_concepts=" in str(caught.value)
    with pytest.raises(InputError, match=r'No care site is named "5 East".*4 West'):
        convert({"icu_care_sites": "5 East"}, **OWN_UNITS)


def test_the_vocabulary_finds_descendants_of_the_icu_concept(convert):
    links = [{"ancestor_concept_id": 4148981, "descendant_concept_id": 2000000007}]
    assert lengths(convert(concept_ancestor=links, **OWN_UNITS)) == {"100": 3}


def test_stays_come_from_the_chosen_cohort_and_run_to_the_end_of_their_last_day(convert, caplog):
    entry = {"subject_id": 1, "cohort_start_date": "2150-03-03", "cohort_end_date": "2150-03-04"}
    cohort = [entry | {"cohort_definition_id": number} for number in (1, 2)]
    with pytest.raises(InputError, match=r"holds the cohorts 1, 2\. Choose one"):
        convert({"cohort_table": "cohort"}, cohort=cohort)
    stay = only_stay(convert({"cohort_id": 2}, cohort=cohort, visit_occurrence=[DIED]))
    assert (stay["los"], stay["hospital_stay_id"], stay["died_in_hospital"]) == (2, "10", True)
    assert "a date with no time" in caplog.text


@pytest.mark.parametrize(
    ("birth", "age"),
    [({}, 50), ({"month_of_birth": 3, "day_of_birth": 4}, 49), ({"month_of_birth": 3}, 50)],
)
def test_age_is_in_completed_years_where_the_birthday_is_known(convert, birth, age):
    assert only_stay(convert(person=[birth]))["age"] == age


def test_an_anchor_year_written_as_the_year_of_birth_is_explained_by_age(convert):
    dataset = convert(person=[{"year_of_birth": 2150}], measurement=TEN_PULSES)
    with pytest.raises(InputError, match=r"(?i)\bage"):
        pi.labels(dataset)


@pytest.mark.parametrize(
    ("destination", "death", "died", "days"),
    [
        (DIED, None, True, 6 + 21 / 24),
        ({}, None, False, None),
        (UNSAID, None, None, None),
        (UNSAID, {"death_date": "2150-03-10"}, True, 6 + 21 / 24),
        (UNSAID, {"death_datetime": "2150-03-10 00:00"}, True, 6 + 21 / 24),
        (UNSAID, {"death_datetime": "2150-03-05 14:00"}, True, 2),
        ({}, {"death_datetime": "2150-03-10 08:00"}, True, 6.75),
        ({}, {"death_date": "2150-03-10"}, True, 6 + 21 / 24),
        ({}, {"death_datetime": "2150-03-10 20:00"}, False, 7.25),
        (UNSAID, {"death_datetime": "2150-04-02 14:00"}, False, 30),
        ({}, {"death_date": "2140-01-01"}, False, None),
    ],
)
def test_hospital_death_follows_from_the_discharge_and_the_death_table(
    convert, destination, death, died, days
):
    stay = only_stay(convert(visit_occurrence=[destination], death=[death] if death else []))
    assert stay["died_in_hospital"] is died
    assert stay["death_offset"] == pytest.approx(days)


def test_at_a_site_that_discharges_the_dead_as_such_going_home_to_die_is_no_hospital_death(convert):
    other = {"person_id": 2, "visit_occurrence_id": 20}
    dataset = convert(
        visit_occurrence=[{}, other | DIED],
        visit_detail=[{}, other | {"visit_detail_id": 200}],
        death=[{"death_date": "2150-03-10"}],
    )
    assert dataset.stays()["died_in_hospital"].tolist() == [False, True]


def test_a_date_of_death_on_the_day_of_admission_is_not_before_it(convert):
    stay = only_stay(convert(death=[{"death_date": "2150-03-03"}], visit_occurrence=[UNSAID]))
    assert stay["died_in_icu"]
    assert 0 < stay["death_offset"] <= 10 / 24


def test_cdm_5_3_and_upper_case_names_read_as_usual(cdm):
    folder = cdm(visit_occurrence=[DIED])
    for file in list(folder.iterdir()):
        text = file.read_text().replace("discharged_to", "discharge_to")
        file.rename(file.with_name(file.name.upper())).write_text(text.upper())
    assert only_stay(pi.convert("omop", folder))["died_in_hospital"]


@pytest.mark.parametrize(
    ("options", "known"),
    [
        ({"follow_up_days": 365}, [0]),
        ({"followed_until": "2151-01-01"}, [0]),
        ({"followed_until": "2150-03-15"}, []),
    ],
)
def test_tasks_after_discharge_wait_for_the_user_to_state_the_follow_up(convert, options, known):
    rows = {"measurement": TEN_PULSES}
    assert "mortality_30d" in pi.labels(convert(**rows)).attrs["unavailable"]
    stated = pi.labels(convert(options, **rows)).reindex(columns=["mortality_30d"])
    assert stated["mortality_30d"].dropna().tolist() == known
