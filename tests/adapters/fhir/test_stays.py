import pytest

import pulse_interop as pi
from tests.adapters.fhir.worked import (
    ROLE,
    SNOMED,
    at,
    concept,
    convert,
    encounter,
    location,
    observation,
    patient,
    period,
    place,
    ref,
    rows,
)

WARD = location(id="ward", name="Ward 7", type=[concept("HU", ROLE)])
GERMAN_CONTACTS = "http://fhir.de/CodeSystem/kontaktart-de"
ICD10 = "http://hl7.org/fhir/sid/icd-10-cm"


def stays(*resources, columns=("stay_id", "los"), **options):
    table = convert(patient(), location(), WARD, *resources, **options).stay_table
    return [tuple(row[name] for name in columns) for row in table.to_pylist()]


def test_a_stay_is_the_time_at_an_icu_and_bed_changes_do_not_split_it():
    bed = location(id="bed", type=None, partOf=ref("Location/icu"))
    route = [
        place("ward", 0, 12),
        place("icu", 12, 24),
        place("bed", 24, 36),
        place("ward", 36, 48),
    ]
    admission = encounter(
        location=[*route, place("icu", 48, 60), place("icu", 70, status="planned")]
    )
    columns = "stay_id", "los", "hospital_stay_id", "hospital_admission_offset"
    assert stays(bed, admission, columns=columns) == [("e", 1, "e", -0.5), ("e#2", 0.5, "e", -2)]
    dataset = convert(patient(), location(), bed, admission, observation(effectiveDateTime=at(49)))
    assert rows(dataset, "stay_id", "offset") == [("e#2", 1)]


def test_a_short_absence_joins_two_stays_if_asked():
    admission = encounter(location=[place("icu", 0, 12), place("icu", 13, 24)])
    assert len(stays(admission)) == 2
    assert stays(admission, transfer_gap=60) == [("e", 1)]


def test_an_icu_encounter_and_its_admissions_location_are_one_stay():
    admission = encounter(id="admission", location=[place("icu", 12, 36)])
    unit = encounter(period=period(12, 36), partOf=ref("Encounter/admission"))
    columns = "stay_id", "los", "hospital_discharge_offset"
    assert stays(admission, unit, columns=columns) == [("e", 1, 2.5)]


def test_a_place_with_no_end_is_left_at_the_next_arrival():
    assert stays(encounter(location=[place("icu", 0), place("ward", 12)])) == [("e", 0.5)]


def test_an_icu_among_other_places_with_no_times_gives_no_invented_admission():
    unclear = encounter(
        id="unclear", location=[place("ward"), place("icu")], period=period(99, 120)
    )
    assert stays(encounter(), unclear) == [("e", 3)]


@pytest.mark.parametrize(
    "marks",
    [
        {"type": [concept("305351004", SNOMED)], "location": None},
        {"type": [concept("intensivstationaer", GERMAN_CONTACTS)], "location": None},
        {"identifier": [{"system": "http://mimic.mit.edu/x/encounter-icu"}], "location": None},
        {"location": [{"location": ref("#icu")}], "contained": [location()]},
        {"location": [{"location": ref("Location?identifier=urn:units|5")}]},
    ],
)
def test_other_ways_to_mark_an_icu_stay(marks):
    unit = location(id="other", identifier=[{"system": "urn:units", "value": "5"}])
    assert stays(unit, encounter(**marks)) == [("e", 3)]


def test_with_no_stay_the_message_shows_what_is_there_and_the_options():
    acute = encounter(location=[place("ward")], partOf=ref("Encounter/x")) | {
        "class": {"code": "ACUTE"}
    }
    with pytest.raises(pi.InputError, match=r"(?s)types: ACUTE.*Ward 7.*icu_locations"):
        stays(acute)
    for option in ({"icu_locations": "ward 7"}, {"icu_types": "ACUTE"}, {"all_encounters": True}):
        assert stays(acute, **option) == [("e", 3)]


def test_a_cancelled_encounter_is_no_stay():
    assert stays(encounter(), encounter(id="x", status="cancelled", period=period(80, 90))) == [
        ("e", 3)
    ]


@pytest.mark.parametrize("planned_end", [None, 100])
def test_an_open_stay_has_no_length_or_outcome(planned_end):
    stay = encounter(status="in-progress", period=period(0, planned_end))
    columns = "los", "observed_until", "died_in_hospital"
    assert stays(stay, observation(effectiveDateTime=at(6)), columns=columns) == [
        (None, 0.25, None)
    ]


@pytest.mark.parametrize("choice", [{"patients": "q"}, {"encounters": "f"}])
def test_patients_or_encounters_can_be_chosen(choice):
    assert stays(encounter(), encounter(id="f", subject=ref("Patient/q")), **choice) == [("f", 3)]
    with pytest.raises(pi.InputError, match="None of the chosen"):
        stays(encounter(), **choice)


@pytest.mark.parametrize(
    ("born", "age"), [("2090-03-01", 60), ("2090-03-02", 59), ("2090-02", 60), ("2090", 60)]
)
def test_age_is_in_completed_years(born, age):
    assert convert(patient(birthDate=born), location(), encounter()).stays()["age"][0] == age


@pytest.mark.parametrize(
    ("deceased", "disposition", "outcome"),
    [
        ({}, "exp", (True, False, 3)),
        ({"deceasedDateTime": at(24)}, None, (True, True, 1)),
        ({"deceasedDateTime": "2150-03-04"}, None, (True, False, 3)),
        ({"deceasedDateTime": "2150-03-05"}, "home", (False, False, 110 / 24)),
        ({"deceasedDateTime": at(240)}, None, (False, False, 10)),
        ({"deceasedBoolean": False}, None, (False, False, None)),
        ({"deceasedBoolean": True}, None, (None, None, None)),
        ({}, None, (None, None, None)),
    ],
)
def test_death_comes_from_the_disposition_or_the_patient(deceased, disposition, outcome):
    ending = {"dischargeDisposition": concept(disposition)} if disposition else None
    admission = encounter(location=[place("icu", 0, 24)], hospitalization=ending)
    dataset = convert(patient(**deceased), location(), admission)
    [stay] = dataset.stay_table.to_pylist()
    assert (stay["died_in_hospital"], stay["died_in_icu"], stay["death_offset"]) == outcome
    assert ("died_in_hospital" in dataset.manifest.outcomes) == bool(deceased or disposition)
    assert "follow_up_offset" not in dataset.manifest.outcomes


def test_leaving_the_icu_alive_is_not_leaving_the_hospital_alive():
    dataset = convert(patient(deceasedDateTime=at(240)), location(), encounter())
    assert dataset.stays()["died_in_hospital"].isna().all()


def test_diagnoses_are_the_admissions_icd_codes_that_were_not_ruled_out():
    def condition(name, code, **more):
        return {"resourceType": "Condition", "id": name, "code": code, **more}

    here = {"encounter": ref("Encounter/e")}
    dataset = convert(
        patient(),
        location(),
        encounter(diagnosis=[{"condition": ref("Condition/listed")}]),
        condition("a", concept("A41.9", ICD10), **here),
        condition("listed", concept("038.9", "http://hl7.org/fhir/sid/icd-9-cm")),
        condition("b", concept("I21.4", ICD10), verificationStatus=concept("refuted"), **here),
        condition("c", concept("J18.9", ICD10), encounter=ref("Encounter/earlier")),
        condition("d", concept("91302008", SNOMED), **here),
    )
    assert sorted(dataset.diagnoses()["code"]) == ["0389", "A419"]
    assert rows(dataset) == []


def test_of_two_copies_of_an_encounter_the_later_holds_in_either_order():
    copies = [encounter(status="in-progress", period=period(0)), encounter()]
    assert stays(*copies) == stays(*reversed(copies)) == [("e", 3)]


def test_two_patients_with_one_id_are_refused():
    with pytest.raises(pi.InputError, match="two different Patient resources have one id"):
        stays(encounter(), patient(birthDate="2100-01-01"))


def test_an_open_stay_is_not_stretched_by_a_date():
    stay = encounter(status="in-progress", period=period(0))
    events = observation(effectiveDateTime=at(6)), observation(effectiveDateTime="2150-03-01")
    assert stays(stay, *events, columns=["observed_until"]) == [(0.25,)]


INPATIENT = {"class": {"code": "IMP"}}


def test_an_admission_whose_icu_has_no_period_did_not_begin_there_unless_the_site_says_so(caplog):
    admission = encounter(id="late", subject=ref("Patient/q"), **INPATIENT)
    with pytest.raises(pi.InputError, match=r"has no start.*starts_in_icu=true"):
        stays(admission)
    assert stays(admission, encounter()) == [("e", 3)]
    assert "1 ICU visits are left out" in caplog.text
    assert stays(admission, starts_in_icu=True) == [("late", 3)]


def shown(name):
    return encounter(location=[{"location": {"display": name}, "period": period(0, 48)}])


@pytest.mark.parametrize(
    ("name", "options"),
    [("North MICU", {}), ("General Hospital, 4 West, 12, A", {"icu_locations": "4 west"})],
)
def test_a_location_with_only_a_display_goes_by_that(name, options):
    assert stays(shown(name), **options) == [("e", 2)]


def test_a_name_makes_no_icu_of_a_step_down_unit_or_where_icus_are_marked():
    with pytest.raises(pi.InputError, match=r"Locations: .*ICU Step-down"):
        stays(shown("ICU Step-down"))
    assert stays(shown("North MICU") | {"id": "x", "subject": ref("Patient/q")}, encounter()) == [
        ("e", 3)
    ]


def test_choosing_a_later_bed_of_a_stay_gives_the_whole_stay():
    beds = encounter(period=period(0, 24)), encounter(id="f", period=period(24, 48))
    later = encounter(id="g", period=period(200, 224))
    assert stays(*beds, later, encounters="f") == [("e", 2)]
