"""A standard code means the same in an OMOP CDM and in FHIR."""

import pytest

from pulse_interop.adapters import standard_codes
from pulse_interop.schemas.variables import variables
from tests.adapters.fhir.worked import rows
from tests.adapters.standards import Drug, Result, convert

TABLE = standard_codes.by_code()
both = pytest.mark.parametrize("source", ["omop", "fhir"])


def test_every_loinc_code_has_its_check_digit():
    for code in (code for code in TABLE if code.startswith("loinc/")):
        digits = code.removeprefix("loinc/").replace("-", "")
        doubled = (int(digit) * (1 + place % 2) for place, digit in enumerate(reversed(digits)))
        assert sum(sum(divmod(number, 10)) for number in doubled) % 10 == 0, code


def test_no_concept_id_stands_for_two_codes():
    with_id = [row for row in TABLE.values() if row.omop_concept_id]
    assert len(with_id) == len(standard_codes.by_concept_id())


def test_no_gas_that_may_be_venous_is_an_arterial_variable():
    gases = [row for row in TABLE.values() if row.variable in ("po2", "pco2", "ph", "o2sat")]
    assert not [row.code for row in gases if "venous" in row.label.lower()]
    assert not TABLE["loinc/20564-1"].variable


@both
def test_every_measurement_that_has_a_code_and_a_concept_maps_to_its_variable(source):
    paired = [
        (row.code, concept_id, variables()[row.variable])
        for concept_id, row in standard_codes.by_concept_id().items()
        if row.variable and not row.code.startswith("omop")
    ]
    measured = [one for one in paired if not one[2].is_treatment]
    results = [
        Result(code, concept_id, variable.maximum, variable.unit, hour=1 + number / 60)
        for number, (code, concept_id, variable) in enumerate(measured)
    ]
    assert len(results) > 350
    assert rows(convert(source, *results), "event") == [(one[2].name,) for one in measured]


@both
@pytest.mark.parametrize(
    ("result", "expected"),
    [
        (Result("loinc/59032-3", 40762125, 27.024, "mg/dL"), ("lact", 3)),
        (Result("loinc/59826-8", 40762887, 176.8, "umol/L"), ("crea", 2)),
        # 28 of urea's 60 grams in a mole are nitrogen.
        (Result("loinc/3091-6", 3034204, 60, "mg/dL"), ("bun", 28)),
        (Result("loinc/3091-6", 3034204, 0.6, "g/L"), ("bun", 28)),
        (Result("loinc/3091-6", 3034204, 10, "mmol/L"), ("bun", 28)),
        (Result("loinc/9267-6", 3016335, answer=("loinc/LA6554-5", 45884209)), ("egcs", 2)),
        (Result("loinc/9270-0", 3009094, answer=("loinc/LA6559-4", 45877601)), ("vgcs", 3)),
        (Result("loinc/9268-4", 3008223, answer=("loinc/LA6566-9", 45880467)), ("mgcs", 5)),
    ],
)
def test_a_result_gives_its_variable_in_the_canonical_unit(source, result, expected):
    assert rows(convert(source, result), "event", "value") == [pytest.approx(expected, abs=0.02)]


@both
def test_a_sites_mapping_of_a_loinc_code_serves_both(source, tmp_path):
    (tmp_path / "site.csv").write_text("code,variable\nloinc/20564-1,o2sat\n")
    saturation = Result("loinc/20564-1", 3013502, 96, "%")
    assert rows(convert(source, saturation), "event") != [("o2sat",)]
    assert rows(convert(source, saturation, mapping=tmp_path / "site.csv"), "event") == [("o2sat",)]


NOREPINEPHRINE, EPINEPHRINE = ("rxnorm/7512", 1321341), ("rxnorm/3992", 1343916)


@both
@pytest.mark.parametrize(
    ("drug", "counts"),
    [
        (Drug(*NOREPINEPHRINE), True),
        (Drug(*NOREPINEPHRINE, route=("snomed/418114005", 4170113)), True),
        (Drug(*NOREPINEPHRINE, route=("edqm/20045000", 4112421)), True),
        (Drug(*NOREPINEPHRINE, route_name="Line 2"), True),
        (Drug(*NOREPINEPHRINE, route_name="Nebulised"), False),
        (Drug(*EPINEPHRINE), False),
        (Drug(*EPINEPHRINE, unit="ug/kg/min"), True),
        (Drug(*EPINEPHRINE, route_name="IV push"), True),
        (Drug(*EPINEPHRINE, route_name="Femoral vein"), True),
        (Drug(*EPINEPHRINE, route_name="IM"), False),
        (Drug(*EPINEPHRINE, route=("snomed/78421000", 4302612)), False),
    ],
)
def test_a_drug_is_a_vasopressor_only_in_a_vein(source, drug, counts):
    [(event,)] = rows(convert(source, drug), "event")
    assert event.endswith("epi_rate") == counts
