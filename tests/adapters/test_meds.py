import json
from datetime import datetime, timedelta

import pandas as pd
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import pulse_interop as pi
from pulse_interop.adapters.meds.exported import MAPPING
from pulse_interop.schemas.bundled import bundled_rows
from pulse_interop.schemas.variables import variables
from pulse_interop.testing import synthetic_hospital
from pulse_interop.testing.writers import eicu, fhir, p12
from tests.adapters import beside_mimic

START = datetime(2150, 3, 1, 0, 7)
STAY = [(0, "ICU_ADMISSION//MICU"), (48, "ICU_DISCHARGE//MICU")]


def written(folder, *rows, parents=None):
    """One subject's rows of an hour, a code and perhaps a value."""
    times = [None if row[0] is None else START + timedelta(hours=row[0]) for row in rows]
    values = pl.Series([row[2] if len(row) > 2 else None for row in rows], dtype=pl.Float32)
    data = {
        "subject_id": 7,
        "time": times,
        "code": [row[1] for row in rows],
        "numeric_value": values,
    }
    pl.DataFrame(data).write_parquet(folder / "data/train/0.parquet", mkdir=True)
    if parents:
        codes = pl.DataFrame({"code": list(parents), "parent_codes": list(parents.values())})
        codes.write_parquet(folder / "metadata/codes.parquet", mkdir=True)
    return folder


def test_a_sites_codes_map_through_their_parents_or_as_standard_codes(tmp_path):
    parents = {
        "LAB//KREA//umol/L": ["LOINC/2160-0"],
        "LAB//UREA//mg/dL": ["LOINC/3091-6"],
        "DRUG//NORAD": ["RxNorm/7512"],
    }
    rows = [(1, "LOINC/8867-4", 80), (2, "LAB//KREA//umol/L", 88.4), (3, "LAB//UREA//mg/dL", 60)]
    rows += [(4, "DRUG//NORAD", 4), (5, "LAB//OWN//mg", 1.1)]
    events = pi.convert("meds", written(tmp_path, *STAY, *rows, parents=parents)).events()
    assert events[["event", "kind", "value"]].round(2).fillna(-1).to_numpy().tolist() == [
        ["hr", "chart", 80],
        ["crea", "lab", 1],
        ["bun", "lab", 27.99],
        ["norepi_rate", "order", -1],
        ["meds/LAB//OWN//mg", "chart", 1.1],
    ]
    assert (events["known_offset"] - events["offset"])[1] * 1440 == pytest.approx(65)


def test_options_name_the_codes_of_a_stay_and_a_move_between_icus_is_one_stay(tmp_path):
    moves = [(-3, "ed"), (0, "micu"), (30, "sicu"), (48, "ward"), (100, "micu"), (112, "home")]
    folder = written(
        tmp_path, *((hour, f"MOVE//{to}") for hour, to in moves), (1, "LOINC/8867-4", 9)
    )
    stays = pi.convert("meds", folder, icu_start="MOVE//*ICU", icu_end="MOVE").stays()
    assert stays[["stay_id", "los"]].to_numpy().tolist() == [["7", 2], ["7#2", 0.5]]
    with pytest.raises(pi.InputError, match=r"--set icu_start=CODE.*MOVE//micu, MOVE//sicu"):
        pi.convert("meds", folder)


def test_outcomes_and_billing_are_read_and_are_never_events(tmp_path):
    rows = [(None, "GENDER//F"), (-24 * 365.25 * 60, "MEDS_BIRTH"), (-5, "HOSPITAL_ADMISSION//ED")]
    rows += [(1, "LOINC/8867-4", 80), (2, "ICD10CM/A41.9"), (3, "DX//7"), (4, "CPT4/99291")]
    rows += [(60, "HOSPITAL_DISCHARGE//DIED"), (60, "MEDS_DEATH"), (-900, "ICD10CM/I10")]
    dataset = pi.convert(
        "meds", written(tmp_path, *STAY, *rows, parents={"DX//7": ["ICD9CM/584.9"]})
    )
    names = ["age", "sex", "died_in_icu", "died_in_hospital", "death_offset"]
    assert dataset.stays().loc[0, names].tolist() == [60, "female", False, True, 2.5]
    assert dataset.diagnoses()["code"].tolist() == ["A419", "5849"]
    assert dataset.events()["event"].tolist() == ["hr"]


def test_a_dataset_with_no_deaths_has_no_survivors_either(tmp_path):
    dataset = pi.convert("meds", written(tmp_path, *STAY, (1, "LOINC/8867-4", 80)))
    assert dataset.manifest.outcomes == ["los", "readmission"]


def test_what_is_no_meds_dataset_is_refused(tmp_path):
    with pytest.raises(pi.InputError, match="is no MEDS dataset"):
        pi.convert("meds", tmp_path)
    written(tmp_path, *STAY, parents={"a": ["b"]})
    about = {"etl_name": "pulse-interop", "etl_version": "0.2.0"}
    for text, message in [("{", "not valid JSON"), (json.dumps(about), "Export the dataset again")]:
        (tmp_path / "metadata/dataset.json").write_text(text)
        with pytest.raises(pi.InputError, match=message):
            pi.convert("meds", tmp_path)


def test_the_demo_has_mimics_stays_deaths_and_measurements(demo):
    mimic, meds = demo("mimic-iv"), demo("meds")
    paired = beside_mimic.paired_stays(mimic, meds)
    assert len(paired) == len(meds.stay_table) == 140
    for name in ("stay_id", "sex", "los", "died_in_icu", "died_in_hospital"):
        assert paired[name].equals(paired[f"{name}_other"])
    assert mimic.diagnosis_table == meds.diagnosis_table

    ours = beside_mimic.found_in(mimic, meds)
    assert ours["found"].mean() > 0.999
    # A result beyond its assay's range stands only in MIMIC-IV's comments, which MEDS lacks.
    assert ours[~ours["found"]]["text"].str.match("[<>]").all()


def test_our_export_can_hold_every_variable():
    assert [row["variable"] for row in bundled_rows(MAPPING)] == list(variables())


def events(dataset):
    rows = pl.concat(map(pl.DataFrame, dataset.shards())).drop("code")
    rows = rows.cast({"value": pl.Float32, "amount": pl.Float32})
    return rows.sort(pl.all())


@pytest.mark.parametrize("writer", [fhir, eicu, p12], ids=["corrections", "no dates", "no ends"])
def test_our_export_reads_back_as_the_dataset_that_it_was(writer, tmp_path):
    source = writer.__name__.rpartition(".")[2]
    first = pi.convert(source, writer.write(synthetic_hospital(20), tmp_path / source))
    again = pi.convert("meds", pi.export(first, "meds", tmp_path / "meds"))
    stays = (one.stays().drop(columns="utc_offset") for one in (again, first))
    pd.testing.assert_frame_equal(*stays)
    assert_frame_equal(events(again), events(first))
    assert again.diagnosis_table == first.diagnosis_table
    assert again.manifest.outcomes == first.manifest.outcomes


def test_our_export_of_real_stays_gives_the_same_risks(demo, tmp_path):
    first = demo("mimic-iv")
    again = pi.convert("meds", pi.export(first, "meds", tmp_path / "meds"))
    assert_frame_equal(events(again), events(first))
    model = pi.load_model("pulse-open")
    risks = [model.predict(dataset, hours="12,24,48") for dataset in (again, first)]
    # `dropped` tells of the source's rows that never reached the export.
    pd.testing.assert_frame_equal(*(one.drop(columns="dropped") for one in risks), atol=1e-5)
