"""One ICU stay's rows, written as an OMOP CDM or as FHIR, for rules that must hold in both."""

from dataclasses import dataclass

import polars as pl

import pulse_interop as pi
from tests.adapters.fhir import worked

SYSTEMS = {
    "loinc": worked.LOINC,
    "snomed": worked.SNOMED,
    "rxnorm": worked.RXNORM,
    "edqm": "http://standardterms.edqm.eu",
}


def coded(code):
    system, _, item = code.partition("/")
    return worked.concept(item, SYSTEMS[system])


def clock(hour):
    return worked.at(hour).removesuffix("Z")


@dataclass(frozen=True)
class Result:
    """An `answer` is a code with its concept id."""

    code: str
    concept_id: int
    value: float | None = None
    unit: str | None = None
    answer: tuple[str, int] | None = None
    words: str | None = None
    hour: float = 1
    id: int | None = None

    def fhir(self):
        return worked.observation(
            id=self.id and str(self.id),
            code=coded(self.code),
            effectiveDateTime=worked.at(self.hour),
            valueQuantity=None if self.value is None else worked.quantity(self.value, self.unit),
            valueCodeableConcept=self.answer and coded(self.answer[0]),
            valueString=self.words,
        )

    def omop(self):
        return "measurement", {
            "measurement_id": self.id,
            "measurement_concept_id": self.concept_id,
            "measurement_type_concept_id": 32817,
            "measurement_datetime": clock(self.hour),
            "value_as_number": None if self.value is None else float(self.value),
            "unit_source_value": self.unit,
            "value_as_concept_id": self.answer and self.answer[1],
            "value_source_value": self.words,
        }


@dataclass(frozen=True)
class Drug:
    """A `route` is a code with its concept id."""

    code: str
    concept_id: int
    unit: str = "mg"
    route: tuple[str, int] | None = None
    route_name: str | None = None

    def fhir(self):
        route = coded(self.route[0]) if self.route else {"text": self.route_name}
        dose = {"rateQuantity" if "/" in self.unit else "dose": worked.quantity(0.2, self.unit)}
        return worked.administration(
            medicationCodeableConcept=coded(self.code), dosage={"route": route, **dose}
        )

    def omop(self):
        return "drug_exposure", {
            "drug_concept_id": self.concept_id,
            "drug_type_concept_id": 32818,
            "drug_exposure_start_datetime": clock(2),
            "drug_exposure_end_datetime": clock(5),
            "quantity": 0.2,
            "dose_unit_source_value": self.unit,
            "route_concept_id": self.route and self.route[1],
            "route_source_value": self.route_name,
        }


def convert(source, *records, **options):
    if source == "fhir":
        return worked.convert(*worked.context(), *(one.fhir() for one in records), **options)
    visit = {"visit_start_datetime": clock(0), "visit_end_datetime": clock(72)}
    tables = {
        "person": [{"gender_concept_id": 8532, "year_of_birth": 2090}],
        "visit_occurrence": [{"visit_occurrence_id": 1, "visit_concept_id": 32037, **visit}],
    }
    # The CDM needs a measurement table, so one row stands long before the stay.
    for record in (Result("loinc/8867-4", 3027018, 80, hour=-100), *records):
        table, row = record.omop()
        tables.setdefault(table, []).append(row)
    frames = {
        name: pl.DataFrame(rows, infer_schema_length=None).with_columns(person_id=1)
        for name, rows in tables.items()
    }
    return pi.convert("omop", frames, **options)
