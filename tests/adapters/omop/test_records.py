import re

import pytest

import pulse_interop as pi
from pulse_interop.schemas.cut import known_at

LAB = {"measurement_type_concept_id": 32856}
TEN_PULSES = [{"measurement_id": number} for number in range(10)]
TIMELESS = {"measurement_datetime": None, "measurement_date": "2150-03-04"}


def seen(dataset, hours=1000, columns=("event", "value")):
    """What a model is given, apart from the ordinary heart rate."""
    [events] = dataset.shards()
    rows = [row for row in known_at(events, hours).to_pylist() if row["event"] != "hr"]
    return [tuple(row[column] for column in columns) for row in rows]


def result(concept, value, unit=None, **more):
    row = {"measurement_concept_id": concept, "value_as_number": value, "unit_source_value": unit}
    return row | more


def test_a_prescription_is_an_order_with_no_rate_and_no_vasopressor_label(convert):
    bag = {"drug_type_concept_id": 32838, "quantity": 1, "dose_unit_source_value": "BAG"}
    dataset = convert(drug_exposure=[bag], measurement=TEN_PULSES)
    columns = ("event", "kind", "value", "amount")
    assert seen(dataset, columns=columns) == [("omop/1321341", "order", None, None)]
    assert "vasopressor_12h" in pi.labels(dataset).attrs["unavailable"]


def test_a_site_can_say_which_drug_types_are_administrations(convert):
    rows = {"drug_exposure": [{"drug_type_concept_id": 32817}]}
    assert seen(convert(**rows), columns=["kind"]) == [("order",)]
    assert seen(convert({"administration_types": "32817"}, **rows)) == [("norepi_rate", None)]


def test_how_a_running_infusion_ends_gives_no_rate_and_stays_hidden(convert):
    dataset = convert(drug_exposure=[{"quantity": 16, "dose_unit_source_value": "mg"}])
    columns = ("event", "value", "amount", "end_offset")
    assert seen(dataset, 24, columns) == [("norepi_rate", None, None, None)]
    assert seen(dataset, 70, columns) == [("norepi_rate", None, 16, 2.75)]


def test_a_quantity_with_a_rates_unit_is_the_rate(convert):
    dataset = convert(
        drug_exposure=[{"quantity": 8, "dose_unit_source_value": "mcg/min"}],
        measurement=[result(3025315, 50, "kg")],
    )
    assert seen(dataset) == [("weight", 50), ("norepi_rate", 0.16)]


@pytest.mark.parametrize(
    ("route", "event"),
    [
        ({"route_concept_id": 4171047}, "phn_rate"),
        ({"route_source_value": "IV DRIP"}, "phn_rate"),
        ({"route_concept_id": 4262914}, "omop/555"),
        ({}, "omop/555"),
    ],
)
def test_a_product_maps_through_its_ingredient_if_it_went_into_a_vein(convert, route, event):
    dataset = convert(
        drug_exposure=[{"drug_concept_id": 555, **route}],
        concept_ancestor=[{"ancestor_concept_id": 1135766, "descendant_concept_id": 555}],
    )
    assert seen(dataset, columns=("event", "code")) == [(event, "omop/555")]


@pytest.mark.parametrize("time", [None, "2150-03-04 00:00:00"])
def test_a_procedure_with_only_a_date_is_not_known_until_that_day_ends(convert, time):
    dataset = convert(procedure_occurrence=[{"procedure_datetime": time, "quantity": 5950}])
    assert seen(dataset, 33.9) == []
    assert seen(dataset, 34, ("event", "text", "value")) == [("mech_vent", "invasive", None)]


@pytest.mark.parametrize(
    ("row", "hour", "known"),
    [
        ({"measurement_datetime": "2150-03-04 00:00"}, 10, 10),
        (TIMELESS, 10, 34),
        ({**TIMELESS, "measurement_time": "8:30"}, 18.5, 18.5),
        ({**TIMELESS, "measurement_time": "00:00:00"}, 10, 10),
        ({**LAB, "measurement_datetime": "2150-03-04 00:00"}, 10, 34),
        ({**LAB, "measurement_concept_id": 0, "measurement_source_value": "X"}, 1, 2),
        (result(555, 1, "ng/mL"), 1, 2),
        (result(555, 1, "cmH2O"), 1, 1),
        (result(3019977, 7.4), 1, 2),
    ],
)
def test_when_a_measurement_happened_and_when_it_was_known(convert, row, hour, known):
    [event] = convert({"lab_delay": 60}, measurement=[row]).events().itertuples()
    assert (event.offset * 24, event.known_offset * 24) == pytest.approx((hour, known))


def test_a_unit_comes_from_its_concept_then_its_source_value_and_is_never_guessed(convert):
    dataset = convert(
        measurement=[
            result(3020891, 37.5, "F", unit_concept_id=586323),
            result(3020891, 212 / 2, "deg F", unit_concept_id=0),
            result(3025315, 170),
            result(3019550, 140, unit_concept_id=555),
        ]
    )
    assert seen(dataset) == [("temp", 37.5), ("temp", pytest.approx(41.1111, abs=1e-4))]
    assert dataset.manifest.counts["rows_dropped"] == 2


@pytest.mark.parametrize(
    ("row", "expected"),
    [
        (result(3010813, 11.2, unit_concept_id=8961), ("wbc", 11.2)),
        (result(3010813, 11.2, unit_concept_id=44777588), ("wbc", 11.2)),
        (result(3010813, 11_200, unit_concept_id=8784), ("wbc", 11.2)),
        (result(3007461, 15.5, unit_concept_id=32706), ("plt", 155)),
        (result(3036277, 70, unit_concept_id=9330), ("height", 177.8)),
        (result(3025315, 3200, unit_concept_id=9373), ("weight", 90.7185)),
        (result(3025315, 81_500, unit_concept_id=8504), ("weight", 81.5)),
        (result(3020891, 38.4, unit_concept_id=8653), ("temp", 38.4)),
        (result(3004249, 95, unit_concept_id=4118323), ("sbp", 95)),
        (result(3007194, 9, unit_concept_id=44777566), ("tgcs", 9)),
        (result(3022217, 1.3, unit_concept_id=4124462), ("inr_pt", 1.3)),
    ],
)
def test_common_unit_concepts_need_no_vocabulary(convert, row, expected):
    assert seen(convert(measurement=[row])) == [pytest.approx(expected, abs=1e-4)]


def test_a_unit_that_is_a_snomed_concept_goes_by_its_name_and_not_its_number(convert):
    unit = {"concept_id": 77, "concept_name": "Gram/liter", "concept_code": "258794004"}
    dataset = convert(
        measurement=[result(3000963, 92, "g/dL", unit_concept_id=77)],
        concept=[unit | {"vocabulary_id": "SNOMED"}],
    )
    assert seen(dataset) == [("hgb", 9.2)]


def test_with_a_vocabulary_a_concept_whose_id_we_lack_maps_by_its_code(convert):
    troponin = {"concept_id": 78, "concept_name": "hs-TnI", "concept_code": "89579-7"}
    dataset = convert(
        measurement=[result(78, 40, "ng/L")], concept=[troponin | {"vocabulary_id": "LOINC"}]
    )
    assert seen(dataset, columns=("event", "code", "value")) == [("tri", "omop/78", 0.04)]


def test_an_operator_is_kept_as_text_beside_its_bound(convert):
    operators = (4171756, 4171754, 4172703, 4171755, 4172704, 0, None)
    rows = [result(551, n, operator_concept_id=one) for n, one in enumerate(operators)]
    found = sorted(seen(convert(measurement=rows), columns=("value", "text")))
    assert found == list(enumerate(["<", "<=", None, ">=", ">", None, None]))


def test_a_measured_number_is_kept_whatever_its_type_concept_says(convert):
    claimed = {"measurement_type_concept_id": 38000267}
    billed = {"observation_type_concept_id": 32821, "value_as_number": 72}
    dataset = convert(
        measurement=[result(3012888, 55, **claimed), result(551, None, **claimed)],
        observation=[billed | {"observation_concept_id": 3024171}, billed],
    )
    assert sorted(seen(dataset)) == [("dbp", 55), ("resp", 72)]
    assert dataset.audit().groupby("reason")["rows"].sum()["coded after discharge"] == 2


@pytest.mark.parametrize(
    "row",
    [
        {"procedure_type_concept_id": 42865906},
        {"procedure_source_concept_id": 79},
        {"procedure_concept_id": 79},
    ],
)
def test_a_procedure_in_a_billing_vocabulary_is_never_an_input(convert, row):
    billed = {"concept_id": 79, "concept_name": "Ventilation", "concept_code": "94002"}
    dataset = convert(procedure_occurrence=[row], concept=[billed | {"vocabulary_id": "CPT4"}])
    assert seen(dataset) == []


def test_concept_0_goes_by_its_source_value_and_a_mapping_can_match_any_source_value(
    convert, tmp_path
):
    rows = [
        result(0, 3, measurement_source_value="0389"),
        result(3025315, 110, measurement_source_value="Weight, lbs"),
    ]
    assert seen(convert(measurement=rows)) == [("omop-source/0389", 3)]
    mapping = tmp_path / "site.csv"
    mapping.write_text(
        'code,variable,unit\nomop-source/0389,egcs,\n"omop-source/weight, lbs",weight,lb\n'
    )
    mapped = convert({"mapping": mapping}, measurement=rows)
    assert seen(mapped) == [("egcs", 3), ("weight", pytest.approx(49.895, abs=1e-3))]


def test_a_result_with_no_number_keeps_its_words_or_its_concept(convert):
    rows = [
        result(3019800, None, "ng/mL", value_source_value="<0.01"),
        result(551, None, value_source_value="Sinus", value_as_concept_id=45877096),
        result(552, None, value_as_concept_id=45877096),
        result(553, 2, value_source_value="2", value_as_concept_id=0),
    ]
    assert seen(convert(measurement=rows), columns=("value", "text")) == [
        (None, "Sinus"),
        (None, "omop/45877096"),
        (2, None),
        (0.01, "<0.01"),
    ]


def test_what_is_coded_for_the_bill_is_a_label_and_never_an_input(convert):
    dataset = convert(
        condition_occurrence=[{"condition_source_value": "A41.9"}],
        procedure_occurrence=[{"procedure_type_concept_id": 32821}],
        observation=[
            {"observation_type_concept_id": 32821, "observation_source_value": "Z95.1"},
            {"observation_concept_id": 4296248, "value_as_string": "SEPSIS W MV >96 HOURS"},
        ],
    )
    assert seen(dataset) == []
    assert dataset.diagnoses()["code"].tolist() == ["A419", "Z951"]
    assert dataset.audit().groupby("reason")["rows"].sum()["coded after discharge"] == 3


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        (["0389 ", "E8708"], [("icd9", "0389"), ("icd9", "E8708")]),
        (["I10", "E870"], [("icd10", "E870"), ("icd10", "I10")]),
        (["e87.0", "E870.8"], [("icd10", "E870"), ("icd9", "E8708")]),
        (["E870", "225106", "Sinus rhythm"], []),
    ],
)
def test_the_icd_version_follows_from_a_codes_form_or_its_neighbours(convert, written, expected):
    rows = [{"condition_source_value": code, "visit_occurrence_id": None} for code in written]
    found = convert(condition_occurrence=rows).diagnoses()
    assert list(zip(found["system"], found["code"], strict=True)) == expected


def test_a_vocabulary_as_athena_ships_it_gives_names_units_and_icd_codes(cdm, tmp_path):
    (tmp_path / "CONCEPT.csv").write_text(
        "concept_id\tconcept_name\tvocabulary_id\tconcept_code\n"
        '551\t"Free" calcium, by 5" probe\tLOINC\t1-1\n'
        '554\t"Unclosed\tLOINC\t1-2\n'
        "552\tmillimole per liter\tUCUM\tmmol/L\n"
        "553\tDehydration\tICD10CM\tE86.0\n"
    )
    folder = cdm(
        measurement=[result(551, 1.1, unit_concept_id=552)],
        condition_occurrence=[{"condition_source_value": "7", "condition_source_concept_id": 553}],
    )
    dataset = pi.convert("omop", folder, vocabulary=str(tmp_path))
    assert seen(dataset, columns=("event", "unit", "kind")) == [("omop/551", "mmol/L", "lab")]
    assert '"Free" calcium, by 5" probe' in set(dataset.audit()["label"])
    assert dataset.diagnoses().values.tolist() == [["100", "icd10", "E860"]]


@pytest.mark.parametrize(
    ("mode", "ventilated"),
    [
        ({"value_source_value": "SIMV"}, (None, "SIMV")),
        ({"value_source_value": "NIV-ST"}, (None, "noninvasive")),
        ({"value_as_concept_id": 2_000_000_003}, (0, "Stand-by")),
    ],
)
def test_a_ventilators_mode_says_whether_and_how_it_was_in_use(convert, mode, ventilated):
    standby = {"concept_id": 2_000_000_003, "concept_name": "Stand-by", "concept_code": "3"}
    dataset = convert(
        measurement=[result(3004921, None, **mode)], concept=[standby | {"vocabulary_id": "Ours"}]
    )
    assert seen(dataset, columns=("value", "text")) == [ventilated]


def test_a_row_loaded_twice_counts_once_but_equal_rows_with_two_ids_both_count(convert):
    urine = [result(3014315, 60, "mL", measurement_id=number) for number in (1, 1, 2)]
    assert seen(convert(measurement=urine)) == [("urine", 60)] * 2


def test_a_drug_row_that_was_entered_in_error_takes_back_no_other(convert):
    dataset = convert(
        drug_exposure=[{"stop_reason": None}, {"stop_reason": "Entered in error"}],
    )
    assert seen(dataset) == [("norepi_rate", None)]


def test_a_file_or_a_column_that_is_not_read_is_named(cdm, caplog):
    pi.convert("omop", cdm(blood_gases=[{"person_id": 1}], measurement=[{"unit_concept": 8541}]))
    assert "blood_gases" in caplog.text
    assert re.search(r"measurement .* not read: unit_concept\..*unit_concept_id", caplog.text)
