import gzip

import pytest

import pulse_interop as pi
from pulse_interop.schemas.cut import known_at
from tests.adapters.fhir.worked import (
    RXNORM,
    SNOMED,
    administration,
    at,
    bundle,
    concept,
    context,
    convert,
    dropped,
    encounter,
    location,
    ndjson,
    observation,
    patient,
    period,
    place,
    procedure,
    quantity,
    ref,
    rows,
)

LAB = [concept("laboratory", "http://terminology.hl7.org/CodeSystem/observation-category")]


@pytest.fixture(params=["bundle", "ndjson"])
def read(request, tmp_path):
    """Convert events with their stay: all in a Bundle, or as a bulk export."""

    def converted(*events, **options):
        if request.param == "bundle":
            return convert(*context(), *events, **options)
        resources = [*context(), *events]
        for kind in {one["resourceType"] for one in resources}:
            lines = ndjson(one for one in resources if one["resourceType"] == kind)
            (tmp_path / f"{kind}.ndjson.gz").write_bytes(gzip.compress(lines))
        return pi.convert("fhir", tmp_path, **options)

    return converted


def answer(code, **value):
    return observation(code=concept(code), valueQuantity=None, **value)


def lactate(value, **changes):
    measured = {"code": concept("2524-7"), "valueQuantity": quantity(value, "mmol/L")}
    return observation(category=LAB, **measured, **changes)


def test_every_kind_of_value_gives_its_number_or_code(read):
    ordinal = [{"url": "http://hl7.org/fhir/StructureDefinition/ordinalValue", "valueDecimal": 3}]
    values = [
        observation(code=concept("8310-5"), valueQuantity=quantity(98.6, "[degF]", unit="F")),
        observation(code=concept("6598-7"), valueQuantity=quantity(0.01, "ng/mL", comparator="<")),
        answer("9269-2", valueInteger=13),
        answer("9268-4", valueCodeableConcept=concept("LA6566-9", display="Localizing pain")),
        answer("9267-6", valueCodeableConcept=concept("E3", "urn:local", extension=ordinal)),
        answer("2744-1", valueString=" 7.31"),
        answer("9279-1", valueRange={"low": quantity(12, "/min"), "high": quantity(16, "/min")}),
        answer("x", valueRatio={"numerator": quantity(90, "mL"), "denominator": quantity(2, "h")}),
        answer("y", valueBoolean=False),
        answer("z", valueCodeableConcept=concept("260385009", SNOMED)),
    ]
    timed = [one | {"effectiveDateTime": at(hour)} for hour, one in enumerate(values)]
    assert rows(read(*timed), "event", "value", "unit", "text") == [
        ("temp", 37, "Cel", None),
        ("tnt", 0.01, "ng/mL", "<"),
        ("tgcs", 13, "{score}", None),
        ("mgcs", 5, "{score}", "Localizing pain"),
        ("egcs", 3, "{score}", "E3"),
        ("ph", 7.31, "[pH]", " 7.31"),
        ("resp", 14, "/min", "range"),
        ("loinc/x", 45, "mL/h", None),
        ("loinc/y", 0, None, None),
        ("loinc/z", None, None, "260385009"),
    ]


def test_absent_values_and_prose_are_counted_and_no_events(read):
    dataset = read(
        answer("8867-4", dataAbsentReason=concept("error")),
        observation(valueQuantity={"unit": "/min"}),
        answer("note", valueString="Spoke with the daughter, Mrs Smith, " * 3),
    )
    assert dropped(dataset) == {"no number, code or short text": 3}


def test_a_sampled_trend_gives_each_sample_and_a_waveform_none(read):
    samples = {"origin": quantity(60, "/min"), "factor": 2, "dimensions": 1, "data": "5 E 10"}
    dataset = read(
        answer("8867-4", valueSampledData=samples | {"period": 1_800_000}),
        answer("131328", valueSampledData=samples | {"period": 10}),
    )
    assert rows(dataset, "event", "offset", "value") == [("hr", 1, 70), ("hr", 2, 80)]


def test_components_are_events_with_their_observations_time_and_status(read):
    parts = [
        {"code": concept("8480-6"), "valueQuantity": quantity(16, "kPa")},
        {"code": concept("8462-4"), "dataAbsentReason": concept("not-performed")},
    ]
    panel = answer("85354-9", component=parts)
    dataset = read(observation(), panel, panel | {"status": "cancelled"})
    assert rows(dataset, "event", "offset", "value") == [("hr", 1, 80), ("sbp", 1, 120.0102)]
    assert dropped(dataset) == {"cancelled": 2, "no number, code or short text": 1}


def test_any_of_several_codings_maps_whatever_their_order(read, tmp_path_factory):
    local = {"system": "http://acme.example/vitals", "code": "P1"}
    standard = {"system": SNOMED, "code": "364075005"}
    dataset = read(
        observation(code={"coding": [local, standard]}),
        observation(code={"coding": [standard, local]}),
        observation(code={"coding": [local]}),
        observation(code={"text": "Pulse"}),
    )
    assert sorted(rows(dataset, "event", "code")) == [
        ("hr", "snomed/364075005"),
        ("hr", "snomed/364075005"),
        ("http://acme.example/vitals/P1",) * 2,
        ("text/Pulse",) * 2,
    ]
    mapping = tmp_path_factory.mktemp("site") / "mapping.csv"
    mapping.write_text("code,variable\nhttp://acme.example/vitals/P1,hr\n")
    assert rows(read(observation(code={"coding": [local]}), mapping=mapping), "event") == [("hr",)]


def test_the_code_that_every_vital_sign_shares_names_none_of_them(read):
    def vital(hour, *codings, **text):
        code = {"coding": [*concept("8716-3")["coding"], *codings], **text}
        return observation(code=code, effectiveDateTime=at(hour))

    dataset = read(
        vital(1, {"system": "urn:oid:1.9", "code": "5"}, *concept("8889-8")["coding"]),
        vital(2, {"system": "urn:oid:1.9", "code": "6"}),
        vital(3, text="ICP"),
    )
    assert rows(dataset, "event") == [("hr",), ("urn:oid:1.9/6",), ("text/ICP",)]


@pytest.mark.parametrize(
    ("time", "happened", "known"),
    [
        ({"effectiveDateTime": "2150-03-01T07:30:00-05:00"}, 2.5, 2.5),
        ({"effectiveDateTime": "2150-03-01T11:59:60Z"}, 1.9997, 1.9997),
        ({"effectiveInstant": "2150-03-01T12:00:00.000000001Z"}, 2, 2),
        ({"effectiveDateTime": "2150-03-02"}, 14, 38),
        ({"effectivePeriod": period(1, 2)}, 1, 2),
        ({"effectiveTiming": {"event": [at(3)]}}, 3, 3),
        ({"effectiveDateTime": at(1), "issued": at(4)}, 1, 4),
        ({"issued": at(4)}, 4, 4),
    ],
)
def test_when_an_observation_happened_and_became_known(read, time, happened, known):
    dataset = read(observation(**{"effectiveDateTime": None} | time))
    assert rows(dataset, "offset", "known_offset") == [(happened, known)]


def test_a_time_with_no_zone_beside_one_with_a_zone_needs_the_sites_zone(read):
    local = observation(effectiveDateTime="2150-03-01T06:00:00")
    with pytest.raises(pi.InputError, match="--set timezone="):
        read(local)
    assert rows(read(local, timezone="America/Chicago"), "offset") == [(2,)]


def test_a_month_is_too_coarse_a_time(read):
    dataset = read(observation(effectiveDateTime="2150-03"), observation())
    assert (rows(dataset, "offset"), sum(dropped(dataset).values())) == ([(1,)], 1)


def test_a_date_ends_at_the_hospitals_midnight_not_at_greenwichs():
    stay = encounter(period={"start": "2150-03-01T10:00:00-08:00"})
    done = procedure(performedPeriod=None, performedDateTime="2150-03-01")
    dataset = convert(patient(), location(), stay, done)
    assert rows(dataset, "offset", "known_offset") == [(-10, 14)]


def test_a_lab_with_no_release_time_is_known_after_the_delay(read):
    collected = lactate(3, effectiveDateTime=None, effectivePeriod=period(2, 3))
    dataset = read(lactate(2), collected, lab_delay=30)
    assert rows(dataset, "kind", "known_offset") == [("lab", 1.5), ("lab", 3.5)]


def test_an_impossible_time_is_an_error_that_shows_it(read):
    with pytest.raises(pi.InputError, match='"2150-02-31T10:00:00Z" is not a FHIR date'):
        read(observation(effectiveDateTime="2150-02-31T10:00:00Z"))


def test_what_did_not_happen_is_no_event(read):
    dataset = read(
        *(observation(status=status) for status in ("entered-in-error", "cancelled", "registered")),
        *(administration(status=status) for status in ("not-done", "entered-in-error")),
        *(procedure(status=status) for status in ("not-done", "preparation")),
    )
    reasons = {"entered in error": 2, "cancelled": 1, "not yet done": 2, "not done": 2}
    assert (rows(dataset), dropped(dataset)) == ([], reasons)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("final", {"status": "corrected", "issued": at(6)}),
        ("final", {"status": "amended", "meta": {"lastUpdated": at(6)}}),
        ("preliminary", {"status": "final", "issued": at(6)}),
    ],
)
def test_a_later_result_replaces_the_earlier_from_when_it_was_issued(read, first, second):
    [events] = read(lactate(9, status=first, issued=at(2)), lactate(2, **second)).shards()
    values = [known_at(events, hour)["value"].to_pylist() for hour in (1.5, 5.9, 6)]
    assert values == [[], [9], [2]]


def test_a_history_keeps_corrected_versions_and_loses_retracted_ones():
    def version(name, number, value, **changes):
        return lactate(value, id=name, meta={"versionId": str(number)}, **changes)

    dataset = convert(
        *context(),
        version("a", 10, 2, status="corrected", issued=at(6)),
        version("a", 9, 9, issued=at(2)),
        version("b", 1, 5, effectiveDateTime=at(3)),
        version("b", 2, 5, effectiveDateTime=at(3), status="entered-in-error"),
    )
    assert rows(dataset, "value", "superseded_offset") == [(9, 6), (2, None)]


def test_a_resource_sent_twice_counts_once_but_equal_amounts_both_count(read):
    urine = observation(code=concept("9187-6"), valueQuantity=quantity(100, "mL"))
    dataset = read(urine | {"id": "a"}, urine | {"id": "a"}, urine | {"id": "b"}, urine, urine)
    assert rows(dataset, "event", "kind") == [("urine", "output")] * 3


def test_an_infusion_has_its_rate_and_its_dose_only_once_it_has_ended(read):
    ratio = {"numerator": quantity(12, "ug/kg"), "denominator": quantity(1, "h")}
    dataset = read(
        administration(category={"text": "Drips"}),
        administration(effectivePeriod=period(5), status="in-progress"),
        administration(effectivePeriod=period(6, 7), dosage={"rateRatio": ratio}),
        administration(
            effectivePeriod=None, effectiveDateTime=at(8), dosage={"dose": quantity(10, "ug")}
        ),
    )
    assert rows(dataset, "event", "offset", "end_offset", "value", "amount", "order_name") == [
        ("norepi_rate", 2, 5, 0.1, 1.4, "Drips"),
        ("norepi_rate", 5, None, 0.1, None, None),
        ("norepi_rate", 6, 7, 0.2, None, None),
        ("norepi_rate", 8, None, None, 10, None),
    ]


def test_a_drug_is_found_through_its_medication_or_ingredients(read):
    def given(hour, name, **more):
        named = {"medicationCodeableConcept": None, "medicationReference": ref(name)}
        return administration(effectivePeriod=period(hour, 9), **named, **more)

    dopamine = {"resourceType": "Medication", "id": "d", "code": concept("3628", RXNORM)}
    bag = {"resourceType": "Medication", "id": "bag", "code": concept("7", "urn:pharmacy")}
    dataset = read(
        dopamine,
        bag | {"ingredient": [{"itemReference": ref("Medication/d")}]},
        given(1, "Medication/d"),
        given(2, "Medication/bag"),
        given(3, "#d", contained=[dopamine]),
        given(
            4, "#bag", contained=[dopamine, bag | {"ingredient": [{"itemReference": ref("#d")}]}]
        ),
    )
    assert rows(dataset, "event", "value") == [("dopa_rate", 0.1)] * 4


def test_ventilation_is_an_interval_and_a_billing_code_is_no_input(read):
    billed = procedure(code=concept("5A1945Z", "http://www.cms.gov/Medicare/Coding/ICD10"))
    dataset = read(procedure(), billed)
    columns = "event", "offset", "end_offset", "text"
    assert rows(dataset, *columns) == [("mech_vent", 3, 9, "noninvasive")]


def test_r5_gives_the_same_dataset_as_r4(read):
    from fhir.resources.bundle import Bundle

    category = {"text": "Drips"}
    r4 = read(administration(category=category), procedure(category=category), observation())
    r5 = bundle(
        patient(),
        location(),
        encounter(status="completed", period=None, actualPeriod=period(0, 72))
        | {"class": [concept("IMP")], "location": [place("icu", 0, 72)]},
        administration(
            category=[category],
            medicationCodeableConcept=None,
            medication={"concept": concept("7512", RXNORM)},
            effectivePeriod=None,
            occurencePeriod=period(2, 5),
        ),
        procedure(category=[category], performedPeriod=None, occurrencePeriod=period(3, 9)),
        observation(),
    )
    for given in (r5, Bundle.model_validate(r5)):
        assert pi.convert("fhir", given).events().equals(r4.events())
        assert pi.convert("fhir", given).stays().equals(r4.stays())


UUID = "urn:uuid:53fefa32-fcbb-4ff8-8a92-55ee120877b7"
MRN = {"system": "http://acme.example/mrn", "value": "007"}


@pytest.mark.parametrize(
    ("url", "who", "is_theirs"),
    [
        (UUID, {"subject": ref(UUID)}, True),
        (UUID, {"subject": ref("Patient/p/_history/3")}, True),
        (UUID, {"subject": ref("https://a.example/Api/FHIR/R4/Patient/p/_history/3")}, True),
        ("https://a.example/Patient/p", {"subject": ref("https://a.example/Patient/p")}, True),
        ("https://a.example/Patient/p", {"subject": ref("https://b.example/Patient/p")}, False),
        (UUID, {"subject": ref("Patient?identifier=http://acme.example/mrn%7C007")}, True),
        (UUID, {"subject": ref("Patient?identifier=urn:other|007")}, False),
        (UUID, {"subject": {"identifier": MRN}}, True),
        (UUID, {"subject": ref("#x"), "contained": [patient(id="x", identifier=[MRN])]}, True),
        (UUID, {"subject": None, "encounter": ref("Encounter/e")}, True),
        (UUID, {"subject": ref("Patient/baby"), "encounter": ref("Encounter/e")}, False),
        (UUID, {"subject": ref("Group/p"), "encounter": ref("Encounter/e")}, False),
    ],
)
def test_an_event_goes_only_to_the_patient_that_it_refers_to(url, who, is_theirs):
    dataset = convert((url, patient(identifier=[MRN])), location(), encounter(), observation(**who))
    assert rows(dataset, "stay_id") == [("e",)] * is_theirs


@pytest.mark.parametrize(
    ("site", "event"),
    [
        ({"code": {"coding": [*concept("8480-6")["coding"], *concept("8432-7")["coding"]]}}, None),
        ({"code": concept("8480-6") | {"text": "Pulmonary artery, systolic"}}, None),
        ({"code": concept("8480-6"), "bodySite": concept("82471001", SNOMED)}, None),
        ({"code": concept("8480-6"), "bodySite": {"text": "Radial artery"}}, "sbp"),
    ],
)
def test_a_specific_code_or_body_site_overrules_the_generic_pressure(read, site, event):
    [(found,)] = rows(read(observation(valueQuantity=quantity(31, "mm[Hg]"), **site)), "event")
    assert found == event or (event is None and found.startswith("loinc/"))


def test_a_panel_of_pulmonary_pressures_gives_no_systemic_one(read):
    mean = [{"code": concept("8478-0"), "valueQuantity": quantity(22, "mm[Hg]")}]
    dataset = read(answer("76284-9", component=mean))
    assert rows(dataset, "event") == [("loinc/8478-0 (pulmonary artery)",)]


@pytest.mark.parametrize("is_contained", [False, True])
def test_a_gas_from_a_venous_specimen_is_no_arterial_one(read, is_contained):
    specimen = {"resourceType": "Specimen", "id": "s", "type": concept("122555007", SNOMED)}
    gas = observation(code=concept("2703-7"), valueQuantity=quantity(39, "mm[Hg]"))
    if is_contained:
        dataset = read(gas | {"specimen": ref("#s"), "contained": [specimen]})
    else:
        dataset = read(gas | {"specimen": ref("Specimen/s")}, specimen)
    assert rows(dataset, "event") == [("loinc/2703-7 (venous)",)]


@pytest.mark.parametrize(
    ("changes", "given"),
    [
        ({"status": "on-hold", "dosage": None}, [(0,)]),
        ({"status": "stopped", "dosage": None, "effectivePeriod": period(2)}, [(0,)]),
        ({"status": "stopped"}, [(0.1,)]),
    ],
)
def test_a_held_or_stopped_infusion_counts_only_if_it_ran(read, changes, given):
    assert rows(read(administration(**changes)), "value") == given


def test_an_infusion_with_only_an_end_was_running_then(read):
    dataset = read(administration(effectivePeriod={"end": at(7)}))
    assert rows(dataset, "event", "offset", "value") == [("norepi_rate", 7, 0.1)]


@pytest.mark.parametrize("left_out", [(), ("valueQuantity", "effectiveDateTime", "code")])
def test_a_retraction_takes_back_its_result_in_any_container(read, left_out):
    wrong, right = lactate(19, id="a", meta={"versionId": "1"}), lactate(1.9, id="b")
    retraction = {name: value for name, value in wrong.items() if name not in left_out}
    retraction |= {"status": "entered-in-error", "meta": {"versionId": "2"}}
    assert rows(read(retraction, wrong, right), "value") == [(1.9,)]


def test_a_result_under_a_replaced_patient_is_the_surviving_patients(read):
    duplicate = patient(id="twin", link=[{"type": "replaced-by", "other": ref("Patient/p")}])
    assert rows(read(duplicate, lactate(6, subject=ref("Patient/twin"))), "value") == [(6,)]


@pytest.mark.parametrize(
    ("name", "event"),
    [
        ("Norepinephrine 16 mg in D5W 250 mL", "norepi_rate"),
        ("Lidocaine with epinephrine", "rxnorm/1"),
    ],
)
def test_a_product_that_we_do_not_list_goes_by_the_ingredient_that_names_it(read, name, event):
    product = administration(medicationCodeableConcept=concept("1", RXNORM, display=name))
    assert rows(read(product), "event") == [(event,)]
