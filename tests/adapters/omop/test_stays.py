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


def test_a_cohort_of_first_stays_does_not_say_that_nobody_came_back(convert):
    first = {"subject_id": 1, "cohort_start_date": "2150-03-03", "cohort_end_date": "2150-03-05"}
    tables = {
        "cohort": [first],
        "visit_detail": [{}, detail(2, "20 10:00", "22 10:00", visit_occurrence_id=11)],
        "visit_occurrence": [{}, visit(11, "20 09:00", "25 09:00", 9201)],
        "measurement": TEN_PULSES,
    }
    whole = pi.labels(convert({"follow_up_days": 90}, **tables), cohort="all")
    assert whole["readmission_30d"].tolist() == [1, 0]
    cohort = convert({"follow_up_days": 90, "cohort_table": "cohort"}, **tables)
    assert "readmission_30d" in pi.labels(cohort, cohort="all").attrs["unavailable"]


STILL_HERE = {"discharged_to_concept_id": 32220}


@pytest.mark.parametrize(
    ("icu", "hospital"),
    [
        (STILL_HERE, STILL_HERE),
        ({}, STILL_HERE | {"visit_end_datetime": "2150-03-06 14:00"}),
        *(
            ({"visit_detail_end_datetime": end}, UNSAID | {"visit_end_datetime": end})
            for end in ("2199-12-31 00:00", "9999-12-31 23:59", "1900-01-01 00:00")
        ),
    ],
)
def test_an_end_that_stands_in_for_none_leaves_the_stay_open(convert, icu, hospital):
    elsewhere = [{"person_id": 2, "death_date": "2150-01-01"}]
    stay = only_stay(convert(visit_detail=[icu], visit_occurrence=[hospital], death=elsewhere))
    assert (stay["los"], stay["died_in_icu"], stay["died_in_hospital"]) == (None, None, None)


@pytest.mark.parametrize(
    ("end", "known"),
    [
        ({"visit_detail_end_datetime": "2150-03-06 11:00"}, [0]),
        ({"visit_detail_end_datetime": None, "visit_detail_end_date": "2150-03-06"}, []),
        ({"visit_detail_end_datetime": None, "visit_detail_end_date": "2150-03-07"}, [1]),
    ],
)
def test_an_end_with_only_a_date_gives_only_the_labels_that_hold_all_day(convert, end, known):
    labels = pi.labels(convert(visit_detail=[end], measurement=TEN_PULSES))
    assert labels.reindex(columns=["los_3d"])["los_3d"].dropna().tolist() == known


@pytest.mark.parametrize(
    ("dated", "days"),
    [
        ({"cdm_source": [{"source_release_date": "2150-03-13"}]}, 9 + 10 / 24),
        ({"observation_period": [{"observation_period_end_date": "2150-03-13"}]}, 9 + 10 / 24),
        # De-identified dates lie after the release, which then says nothing.
        ({"cdm_source": [{"source_release_date": "2020-09-01"}]}, 66 + 21 / 24),
    ],
)
def test_nobody_is_followed_past_the_making_of_the_cdm(convert, dated, days):
    dated = {table: [row | {"cdm_source_name": "Ours"}] for table, [row] in dated.items()}
    stay = only_stay(convert({"follow_up_days": 60}, **dated))
    assert stay["follow_up_offset"] == pytest.approx(days)


def test_a_false_earlier_death_does_not_hide_the_real_one(convert):
    deaths = [{"death_date": "2141-07-07"}, {"death_date": "2150-03-10"}]
    assert only_stay(convert(death=deaths, visit_occurrence=[UNSAID]))["died_in_hospital"]


@pytest.mark.parametrize("details", [None, [{}]])
@pytest.mark.parametrize(("destination", "died"), [(581383, None), (8536, False)])
def test_an_icus_own_visit_to_a_ward_says_nothing_of_the_hospitals_outcome(
    convert, details, destination, died
):
    own = visit(10, "03 14:00", "06 14:00", 32037, discharged_to_concept_id=destination)
    death = [{"death_date": "2150-03-12"}]
    stay = only_stay(convert(visit_detail=details, visit_occurrence=[own], death=death))
    assert (stay["died_in_icu"], stay["died_in_hospital"]) == (False, died)


def test_a_hospitals_death_that_was_copied_to_the_icus_visit_is_no_death_in_the_icu(convert):
    ended = DIED | {"visit_end_datetime": "2150-03-07 06:00"}
    stay = only_stay(convert(visit_detail=[DIED], visit_occurrence=[ended]))
    assert (stay["died_in_icu"], stay["died_in_hospital"]) == (False, True)


def test_a_birth_that_was_moved_300_years_back_is_an_age_of_90(convert):
    assert only_stay(convert(person=[{"year_of_birth": 1850}]))["age"] == 90


def test_times_with_a_zone_beside_times_without_need_the_sites_zone(convert):
    pulse = [{"measurement_datetime": "2150-03-03T22:00:00Z"}]
    with pytest.raises(InputError, match="--set timezone="):
        convert(measurement=pulse)
    dataset = convert({"timezone": "America/Chicago"}, measurement=pulse)
    assert dataset.events()["offset"].tolist() == [2 / 24]
