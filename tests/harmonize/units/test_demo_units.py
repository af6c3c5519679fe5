"""Every unit string in the open data has its right meaning, or is marked as not known."""

import csv
import gzip
import re
from pathlib import Path

import polars as pl
import pytest

from pulse_interop.harmonize.units import unit_token

COLUMNS = {
    "mimic-iv-demo/icu/chartevents": ["valueuom"],
    "mimic-iv-demo/icu/inputevents": ["amountuom", "rateuom"],
    "mimic-iv-demo/icu/outputevents": ["valueuom"],
    "mimic-iv-demo/icu/procedureevents": ["valueuom"],
    "mimic-iv-demo/icu/d_items": ["unitname"],
    "mimic-iv-demo/hosp/labevents": ["valueuom"],
    "mimic-iv-omop-demo/csv/measurement": ["unit_source_value"],
    "mimic-iv-omop-demo/csv/drug_exposure": ["dose_unit_source_value"],
    "eicu-demo/lab": ["labmeasurenamesystem", "labmeasurenameinterface"],
}


def written_units(open_data):
    for table, columns in COLUMNS.items():
        frame = pl.read_csv(open_data / f"{table}.csv.gz", columns=columns, infer_schema=False)
        for column in frame:
            yield from column.drop_nulls().unique()
    drugs = pl.read_csv(open_data / "eicu-demo/infusiondrug.csv.gz", infer_schema=False)
    yield from drugs["drugname"].str.extract(r"\(([^()]+)\)\s*$").drop_nulls().unique()
    hirid = (open_data / "hirid-sample/reference/varref.tsv").read_text("latin-1").splitlines()
    yield from (row["variableunit"] for row in csv.DictReader(hirid, delimiter="\t"))
    for kind in ("Observation", "MedicationAdministration"):
        for file in (open_data / "mimic-iv-fhir-demo/ndjson").glob(f"Mimic{kind}*"):
            text = gzip.decompress(file.read_bytes()).decode()
            yield from set(re.findall(r'"unit": ?"([^"\\]+)"', text))


@pytest.fixture(scope="module")
def meanings():
    """The spellings that are read as a unit, each under the unit that it means."""
    lines = Path(__file__).with_name("demo_units.tsv").read_text("utf-8").splitlines()
    return {
        spelling: token or None
        for token, *spellings in (line.split("\t") for line in lines)
        for spelling in spellings
    }


def test_each_unit_has_its_listed_meaning_or_becomes_an_annotation(open_data, meanings):
    written = {unit.strip() for unit in written_units(open_data)} - {""}
    assert {unit: unit_token(unit) for unit in written & set(meanings)} == meanings
    assert all(re.fullmatch(r"\{.*\}", unit_token(unit)) for unit in written - set(meanings))
