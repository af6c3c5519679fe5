import csv
import stat

import pyarrow as pa
import pytest

from pulse_interop import InputError
from pulse_interop.tables import TEXT, read_file
from pulse_interop.tables.output import free_file, new_folder, replacing, write_table


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


def test_text_stays_text_in_a_spreadsheet_and_reads_back(tmp_path):
    texts = ["=1+1", "+cmd", "@SUM(A1)", "-2+3", "-9028075978205683719", "plain"]
    write_table(pa.table({"=name": texts, "value": [-1.5] * 6}), tmp_path / "out.csv")
    header, *rows = csv.reader((tmp_path / "out.csv").read_text().splitlines())
    assert header == ["'=name", "value"]
    assert [row[0] for row in rows] == ["'=1+1", "'+cmd", "'@SUM(A1)", "'-2+3", *texts[4:]]
    assert {row[1] for row in rows} == {"-1.5"}
    assert read_file(tmp_path / "out.csv", {"'=name": TEXT})[0].to_pylist() == texts
    assert mode(tmp_path / "out.csv") == 0o600


def test_an_unknown_format_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"\.csv or \.parquet"):
        write_table(pa.table({"a": [1]}), tmp_path / "out.xlsx")


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path):
    def fill_the_disk():
        with replacing(tmp_path / "out.csv") as draft:
            draft.write_text("half")
            raise OSError(28, "No space left on device")

    (tmp_path / "out.csv").write_text("old")
    with pytest.raises(InputError, match="No space left"):
        fill_the_disk()
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_a_folder_is_private_and_replaced_only_when_asked(tmp_path):
    def write(name, **options):
        with new_folder(tmp_path / "out", **options) as draft:
            (draft / name).touch()

    write("first")
    with pytest.raises(InputError, match="already exists"):
        write("second")
    write("third", overwrite=True)
    assert {path.name: mode(path) for path in tmp_path.rglob("*")} == {"out": 0o700, "third": 0o600}


def test_the_current_folder_is_never_replaced(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match="current folder"), new_folder(".", overwrite=True):
        pass


def test_a_file_in_the_home_folder_is_found_and_not_replaced_unasked(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    free_file("~/risks.csv").touch()
    with pytest.raises(InputError, match="already exists"):
        free_file("~/risks.csv")
    assert free_file("~/risks.csv", overwrite=True) == tmp_path / "risks.csv"


def test_an_unwritable_place_is_named_without_the_scratch_folder(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match=r"out\.csv: Not a directory\.$"):
        write_table(pa.table({"a": [1]}), tmp_path / "file" / "folder" / "out.csv")
