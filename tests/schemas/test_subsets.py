from pathlib import Path

import pandas as pd
import pytest

import pulse_interop as pi
from tests.harmonize.invented import Generated, convert, record, same_tables, stay

RELEASED = Path(__file__).parents[1] / "released/0.2.0/dataset"


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    source = tmp_path_factory.mktemp("whole") / "source"
    source.mkdir()
    (source / "seed").write_text("1")
    return pi.convert(Generated, source, source.parent / "out", rows=200_000)


def test_a_subset_holds_its_stays_whether_written_or_not(whole, tmp_path):
    assert len(whole.event_shards) > 1
    chosen = whole.stay_table["stay_id"].to_pylist()[::13]
    unwritten, written = whole.subset(chosen), whole.subset(chosen[::-1], tmp_path / "out")
    assert same_tables(unwritten, written)
    assert written.events().equals(whole.events(chosen))
    assert written.manifest.counts["events"] == len(pd.read_parquet(tmp_path / "out/events"))
    assert written.manifest.counts["stays"] == len(chosen)
    assert written.manifest.reading == whole.manifest.reading
    assert written.fingerprint != whole.fingerprint
    assert unwritten.subset(chosen[0]).manifest.origin == whole.fingerprint


def test_a_subset_has_the_fingerprint_of_the_same_stays_converted_alone_and_nothing_of_others(
    tmp_path,
):
    stays = [stay(), stay(stay_id="other-stay", patient_id="other-patient")]
    own = [record("hr", 1, 80), record("note", 2, text="calm")]
    others = [record("other-code", 1, text="other-text", stay_id="other-stay")]
    subset = convert(own + others, stays).subset(1, tmp_path / "out")
    assert subset.fingerprint == convert(own).fingerprint
    assert not any(b"other-" in file.read_bytes() for file in subset.path.rglob("*.*"))


def test_a_subset_of_a_released_dataset_is_labelled_inspected_and_exported(tmp_path):
    released = pi.open_dataset(RELEASED)
    stays = released.stays()
    subset = released.subset(stays["stay_id"][stays["patient_id"].isin(stays["patient_id"][::2])])
    labels = pi.labels(released).set_index("stay_id")
    found = pi.labels(subset).set_index("stay_id")
    assert 0 < len(found) < len(labels)
    assert found.equals(labels.loc[found.index])
    assert "Heart rate" in pi.inspect(subset).html()
    exported = pi.export(subset, "meds", tmp_path / "meds") / "metadata/stays.parquet"
    assert len(pd.read_parquet(exported)) == subset.manifest.counts["stays"]


def test_readmission_is_unknown_where_a_patients_other_stay_is_left_out():
    released = pi.open_dataset(RELEASED)
    first_stays = released.stays().drop_duplicates("patient_id")["stay_id"]
    assert "readmission" in released.manifest.outcomes
    assert "readmission_30d" not in pi.labels(released.subset(first_stays))


def test_an_unknown_stay_is_named_and_a_subset_never_replaces_its_dataset(whole):
    with pytest.raises(pi.InputError, match="lacks 1 of these stays, such as nobody"):
        whole.subset(["1", "nobody"])
    with pytest.raises(pi.InputError, match="would replace an input"):
        whole.subset(["1", "2"]).subset("1", whole.path, overwrite=True)
