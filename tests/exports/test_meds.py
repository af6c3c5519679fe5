import json
from datetime import datetime, timedelta

import meds
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

import pulse_interop as pi
from tests.tasks.worked import dataset, event, stay

START = datetime(2150, 3, 1)
HOUR = timedelta(hours=1)
KIND = "^(CHART|LAB|INPUT|OUTPUT|PROCEDURE|ORDER)//"


def exported(tmp_path, *stays):
    out = pi.export(dataset(*stays), "meds", tmp_path / "meds", cohort="all")
    return [pq.read_table(file).to_pylist() for file in sorted(out.glob("data/*/*.parquet"))]


def hours_of(rows, code, start=START):
    return [(row["time"] - start) / HOUR for row in rows if row["code"] == code]


@pytest.fixture(scope="module")
def mimic(demo, tmp_path_factory):
    return pi.export(demo("mimic-iv"), "meds", tmp_path_factory.mktemp("export") / "meds")


def test_every_file_passes_the_meds_packages_schemas(mimic):
    schemas = {
        f"{meds.data_subdirectory}/*/*.parquet": meds.DataSchema,
        meds.code_metadata_filepath: meds.CodeMetadataSchema,
        meds.subject_splits_filepath: meds.SubjectSplitSchema,
        "labels/*/*.parquet": meds.LabelSchema,
    }
    for pattern, schema in schemas.items():
        files = list(mimic.glob(pattern))
        assert files
        for file in files:
            schema.validate(pq.read_table(file))
    about = json.loads((mimic / meds.dataset_metadata_filepath).read_text())
    meds.DatasetMetadataSchema.validate(about)
    assert about["meds_version"].split(".")[:2] == meds.__version__.split(".")[:2]


def test_every_event_is_there_with_each_subject_in_order_in_one_file_of_its_split(mimic, demo):
    splits = pq.read_table(mimic / meds.subject_splits_filepath).to_pandas().set_index("subject_id")
    codes = pq.read_table(mimic / meds.code_metadata_filepath).to_pandas().set_index("code")
    subjects, events = [], 0
    for file in mimic.glob("data/*/*.parquet"):
        rows = pq.read_table(file)
        times = rows["time"].fill_null(datetime.min)
        keys = pa.table({"subject_id": rows["subject_id"], "time": times})
        assert keys.equals(keys.sort_by([("subject_id", "ascending"), ("time", "ascending")]))
        own = rows["subject_id"].unique().to_pylist()
        assert set(splits.loc[own, "split"]) == {file.parent.name}
        assert set(rows["code"].unique().to_pylist()) <= set(codes.index)
        subjects += own
        events += pc.sum(pc.match_substring_regex(rows["code"], KIND)).as_py()
    assert sorted(subjects) == sorted(set(map(int, demo("mimic-iv").stays()["patient_id"])))
    assert events == demo("mimic-iv").manifest.counts["events"]
    assert set(splits["split"]) == {meds.train_split, meds.tuning_split, meds.held_out_split}
    assert codes.loc["CHART//hr///min", "description"] == "Heart rate"


def test_nothing_is_placed_before_it_was_known(tmp_path):
    [rows] = exported(
        tmp_path,
        stay(
            event("lact", 23.5, 4, known=25, unit="mmol/L"),
            event("norepi_rate", 20, 0.25, until=30, amount=9, amount_unit="mg"),
            admitted_at=START,
            death_offset=300,
            codes=[("icd10", "A419")],
        ),
    )
    assert [
        (row["code"], (row["time"] - START) / HOUR, row["numeric_value"]) for row in rows[1:]
    ] == [
        ("HOSPITAL_ADMISSION", 0, None),
        ("ICU_ADMISSION", 0, 60),
        ("INPUT//norepi_rate", 20, 0.25),
        ("LAB//lact//mmol/L", 25, 4),
        ("INPUT_END//norepi_rate//mg", 30, 9),
        ("ICU_DISCHARGE", 120, None),
        ("HOSPITAL_DISCHARGE", 240, None),
        ("DIAGNOSIS//ICD10//A419", 240, None),
        (meds.death_code, 300, None),
    ]
    assert (rows[0]["code"], rows[0]["time"].year) == (meds.birth_code, 2090)
    assert rows[4]["occurred_at"] == START + 23.5 * HOUR


def test_a_patient_whose_stays_lie_in_several_shards_is_one_subject_who_dies_once(tmp_path):
    def admitted(hour, *events):
        at = START + hour * HOUR
        return stay(*events, patient_id="a", sex="male", admitted_at=at, death_offset=999 - hour)

    [rows] = exported(
        tmp_path, admitted(0, event("hr", 1, 80)), admitted(200), admitted(500, event("hr", 1, 90))
    )
    assert hours_of(rows, "CHART//hr") == [1, 501]
    assert hours_of(rows, "ICU_ADMISSION") == [0, 200, 500]
    assert hours_of(rows, meds.death_code) == [999]
    assert (rows[0]["code"], rows[0]["time"]) == ("SEX//male", None)


def test_without_dates_only_the_stays_of_one_hospital_admission_share_a_subject(tmp_path):
    def undated(admission, hour):
        fields = {"hospital_stay_id": admission, "hospital_admission_offset": -hour}
        return stay(event("hr", 1, 80), patient_id="a", **fields)

    files = exported(tmp_path, undated("7", 5), undated("7", 150), undated("8", 2))
    found = {
        rows[0]["subject_id"]: hours_of(rows, "CHART//hr", datetime(2100, 1, 1)) for rows in files
    }
    assert found == {7: [6, 151], 8: [3]}
    splits = pq.read_table(tmp_path / "meds" / meds.subject_splits_filepath)
    assert len(splits["split"].unique()) == 1


def test_ids_that_are_no_plain_integers_are_numbered_and_listed(tmp_path):
    stays = [stay(patient_id=name, admitted_at=START) for name in ("7", "007")]
    exported(tmp_path, *stays)
    listed = pq.read_table(tmp_path / "meds/metadata/stays.parquet").to_pydict()
    assert (listed["patient_id"], listed["subject_id"]) == (["7", "007"], [2, 1])


def test_known_labels_are_written_at_the_time_of_prediction(tmp_path):
    exported(
        tmp_path,
        stay(event("plt", 40, 70), patient_id="5", admitted_at=START, died_in_icu=True),
        stay(patient_id="6", admitted_at=START, died_in_icu=None, los=30),
    )
    asked = {"subject_id": 5, "prediction_time": START + 24 * HOUR}
    for task, value in {
        "mortality_icu": {"boolean_value": True},
        "sofa_coagulation": {"integer_value": 2},
    }.items():
        assert pq.read_table(tmp_path / "meds/labels" / task).to_pylist() == [asked | value]
