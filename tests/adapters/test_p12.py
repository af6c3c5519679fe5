import tarfile

import pytest

import pulse_interop as pi
from tests.harmonize.invented import reasons

RECORD = """Time,Parameter,Value
00:00,RecordID,7
00:00,Age,54
00:00,Gender,0
00:00,Height,-1
00:07,FiO2,0.5
25:30,Mg,1.9
25:30,pH,735
30:00,Urine,50
30:00,Urine,50
48:00,HR,73
"""
OUTCOMES = "RecordID,SAPS-I,SOFA,Length_of_stay,Survival,In-hospital_death\n7,6,1,-1,9,1\n"


@pytest.fixture
def download(tmp_path):
    (tmp_path / "set-a").mkdir()
    (tmp_path / "set-a" / "7.txt").write_text(RECORD)
    (tmp_path / "Outcomes-a.txt").write_text(OUTCOMES)
    with tarfile.open(tmp_path / "set-a.tar.gz", "w:gz") as archive:
        archive.add(tmp_path / "set-a", "set-a")
    return tmp_path


@pytest.mark.parametrize("length_and_survival", ["-1,-1", "10,1"])
def test_the_published_label_stands_whatever_the_times_say(download, length_and_survival):
    (download / "Outcomes-a.txt").write_text(OUTCOMES.replace("-1,9,1", f"{length_and_survival},0"))
    [stay] = pi.convert("p12", download).stay_table.to_pylist()
    assert (stay["died_in_hospital"], stay["death_offset"]) == (False, None)


@pytest.mark.parametrize("given", ["", "set-a", "set-a.tar.gz"])
def test_a_record_reads_the_same_from_the_download_a_folder_or_an_archive(download, given):
    dataset = pi.convert("p12", download / given)
    events = dataset.events()
    assert list(zip(events["event"], events["value"], events["known_offset"], strict=True)) == [
        ("fio2", 50, 7 / 1440),
        ("mg", 1.9, 25.5 / 24),
        ("urine", 50, 1.25),
        ("urine", 50, 1.25),
        ("hr", 73, 2),
    ]
    stay = dataset.stay_table.to_pylist()[0]
    assert (stay["age"], stay["sex"], stay["died_in_hospital"]) == (54, "female", True)
    assert (stay["los"], stay["observed_until"], stay["hospital_discharge_offset"]) == (
        None,
        2,
        None,
    )


def test_a_record_saved_on_windows_reads_the_same(download):
    clean = pi.convert("p12", download / "set-a").events()
    untidy = "\ufeff" + RECORD.replace("\n", "\r\n\r\n").lower().replace(
        "time,parameter", "Time,Parameter"
    )
    (download / "set-a" / "7.txt").write_text(untidy, encoding="utf-8")
    assert pi.convert("p12", download / "set-a").events()["value"].equals(clean["value"])


def test_a_bad_value_names_its_file(download):
    (download / "set-a" / "7.txt").write_text(RECORD + "48:00,HR,fast\n")
    with pytest.raises(pi.InputError, match=r'7\.txt: "fast" in value'):
        pi.convert("p12", download / "set-a")


def test_another_sources_folder_is_refused(tmp_path):
    (tmp_path / "person.csv").write_text("person_id\n1\n")
    with pytest.raises(pi.InputError, match="no P12 records"):
        pi.convert("p12", tmp_path)


def test_all_published_records_convert(demo):
    dataset = demo("p12")
    assert len(dataset.stays()) == 12_000
    assert dataset.stays()["died_in_hospital"].sum() == 1_707
    # The published files hold 5,285,818 rows, of which three a record describe the stay.
    assert dataset.manifest.counts["rows_read"] == 5_285_818 - 3 * 12_000
    assert reasons(dataset)["no code"] == 2_403
    assert "unit missing or not convertible" not in reasons(dataset)
    assert dataset.manifest.counts["mapped_events"] == dataset.manifest.counts["events"]
