import csv

import pyarrow.compute as pc
import pytest

import pulse_interop as pi
from pulse_interop.inspection.reference import references
from pulse_interop.inspection.suggestions import suggest
from pulse_interop.schemas.variables import variables
from tests.conftest import DEMOS
from tests.inspection import site


@pytest.mark.parametrize(
    ("label", "kind", "unit", "median", "expected"),
    [
        ("Kreatinin", "lab", "µmol/l", 90, ("crea", None)),
        ("Laktat", "lab", "mmol/l", 1.5, ("lact", None)),
        ("CREAT", "lab", None, 90, ("crea", "umol/L")),
        ("Hémoglobine", "lab", "g/dL", 104, ("hgb", "g/L")),
        ("Calcium.ionized [Moles/volume] in Blood", "lab", "mmol/L", 1.1, ("cai", None)),
        ("Calcium", "lab", "mmol/L", 2.1, ("ca", None)),
        ("MCHC", "lab", "g/dL", 33, ("mchc", None)),
        ("heartrate", "chart", None, 85, ("hr", None)),
        ("ArtSysBP", "chart", "mmHg", 118, ("sbp", None)),
        ("Platelets", "lab", "G/L", 180, ("plt", None)),
        ("Platelets", "input", "mL", None, ("tx_plt", None)),
        ("Noradrenalin 4 mg/50 mL", "input", "mL/h", 5, ("norepi_rate", None)),
        ("70031", "lab", "mmol/L", 139, ("na", None)),
        ("Heart rate alarm, high", "chart", "bpm", 120, None),
        ("Creatinine, urine", "lab", "mg/dL", 80, None),
        ("Potassium chloride", "input", "mEq", 20, None),
        ("Myoglobin", "lab", "ng/mL", 70, None),
        ("Pulse", "chart", None, None, None),
    ],
)
def test_the_first_suggestion_weighs_label_unit_and_values(label, kind, unit, median, expected):
    found = [(one.variable, one.unit) for one in suggest(label, kind, unit, median)]
    assert next(iter(found), None) == expected


def test_every_variable_has_a_reference_whose_units_convert():
    assert list(references()) == list(variables())
    for reference in references().values():
        assert all(reference.canonical(1, unit) is not None for unit in reference.units)
        if band := reference.band:
            assert reference.variable.minimum <= band.low <= band.typical <= band.high
            assert band.high <= reference.variable.maximum


@pytest.mark.parametrize(("source", "prefix"), [("mimic-iv", ""), ("eicu", "eicu/lab/")])
def test_most_first_suggestions_are_right_with_the_mapping_taken_away(
    demo, open_data, tmp_path, source, prefix
):
    (tmp_path / "none.csv").write_text("code,variable\n*,\n")
    bare = pi.convert(
        source, open_data / DEMOS[source], tmp_path / "bare", mapping=tmp_path / "none.csv"
    )
    draft = pi.inspect(bare, tasks="mortality_hospital").draft.to_pylist()
    suggested = {row["code"]: row["suggestion"] for row in draft}
    kept = demo(source).audit_table.filter(pc.field("reason").is_null())
    truth = {
        row["code"]: row["variable"]
        for row in kept.to_pylist()
        if row["variable"] and row["kind"] in ("chart", "lab") and row["code"].startswith(prefix)
    }
    right = sum(suggested.get(code) == variable for code, variable in truth.items())
    assert len(truth) >= 45
    assert right / len(truth) >= 0.9


def drafted(folder, dataset):
    pi.inspect(dataset, folder / "report.html", tasks="mortality_hospital")
    with (folder / "report-mapping.csv").open(newline="") as file:
        return list(csv.DictReader(file))


def test_a_draft_passed_back_unedited_changes_nothing(tmp_path):
    (tmp_path / "none.csv").write_text("code,variable\n*,\n")
    rows = drafted(tmp_path, site.convert(tmp_path, mapping=tmp_path / "none.csv"))
    assert {"hr", "crea"} <= {row["suggestion"] for row in rows}
    counts = [int(row["events"].replace(",", "").replace("<", "")) for row in rows]
    assert counts == sorted(counts, reverse=True)

    draft = tmp_path / "report-mapping.csv"
    with_draft, without = site.convert(tmp_path, mapping=draft), site.convert(tmp_path)
    assert with_draft.events().equals(without.events())
    assert with_draft.audit_table.equals(without.audit_table)


def test_a_formula_stays_text_in_the_draft_and_an_accepted_row_maps_it(tmp_path):
    extras = [
        site.extra("=1+1", label="=Sodium", value=140.0, unit="@mM"),
        site.extra("site/other", 20, label="Potassium", value=4.0, unit="mmol/L"),
    ]
    first, second = drafted(tmp_path, site.convert(tmp_path, extras=extras))
    assert (first["code"], first["label"], first["source_unit"]) == ("'=1+1", "'=Sodium", "'@mM")

    first |= {"variable": first["suggestion"], "unit": first["suggested_unit"]}
    with (tmp_path / "edited.csv").open("w", newline="") as file:
        writer = csv.DictWriter(file, first)
        writer.writeheader()
        writer.writerows([first, second])
    events = site.convert(tmp_path, extras=extras, mapping=tmp_path / "edited.csv").events()
    names = dict(zip(events["code"], events["event"], strict=True))
    assert (names["=1+1"], names["site/other"]) == ("na", "site/other")


def test_the_draft_hides_the_counts_and_values_of_a_few_patients(tmp_path):
    [row] = drafted(tmp_path, site.convert(tmp_path, extras=[site.extra("site/x", 3, value=7.0)]))
    assert (row["events"], row["stays"], row["median"]) == ("<10", "<10", "")


def test_rows_that_a_mapping_set_apart_from_their_code_get_no_suggestion(tmp_path):
    extras = [
        site.extra("site/local", label="Pulse", value=80.0, synonyms=f"site/{source}")
        for source in ("monitor", "pacemaker")
    ]
    [row] = drafted(tmp_path, site.convert(tmp_path, extras=extras, rows=["site/monitor,hr,"]))
    assert (row["code"], row["suggestion"]) == ("site/local", "")
