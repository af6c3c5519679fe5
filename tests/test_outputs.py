"""The rule for writing, through the commands that follow it."""

import errno
import os
import shutil
import signal
import stat
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from typer.testing import CliRunner

import pulse_interop as pi
from pulse_interop.cli import app, demo
from pulse_interop.outputs import Output, temporary_folder
from pulse_interop.schemas import written

RELEASED = Path(__file__).parent / "released"
STOPPED = """
import os, sys
from pulse_interop.outputs import Output, temporary_folder
from pulse_interop.schemas import written

with Output(sys.argv[1], written.EXPORT).claimed() as output, temporary_folder() as folder:
    (output.draft / "dyn.parquet").write_text("patients")
    (folder / "events.parquet").write_text("patients")
    os.kill(os.getpid(), int(sys.argv[2]))
"""


def write_source(folder):
    folder.mkdir(exist_ok=True)
    (folder / "stays.csv").write_text("stay_id,age,los,died_in_icu\n1,70,3,0\n")
    (folder / "events.csv").write_text("stay_id,offset,code,value\n1,0.1,hr,80\n")
    return folder


@pytest.fixture
def source(tmp_path_factory):
    return write_source(tmp_path_factory.mktemp("source"))


def run_demo(source, out, **keywords):
    flags = ["--overwrite"] * keywords.get("overwrite", False)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(demo, "_PATIENTS", 3)
        patch.setattr(demo, "_commands", lambda *arguments: [])
        patch.setattr(demo, "_show_one_stay", lambda *arguments: None)
        CliRunner().invoke(app, ["demo", "--out", str(out), *flags], catch_exceptions=False)


def export_to(layout):
    return lambda source, out, **keywords: pi.export(
        source, layout, out, source="table", cohort="all", **keywords
    )


FOLDERS = {
    "convert": lambda source, out, **keywords: pi.convert("table", source, out, **keywords),
    "meds": export_to("meds"),
    "yaib": export_to("yaib"),
    "demo": run_demo,
}


def inspect(source, out):
    return pi.inspect(source, out, source="table")


@pytest.mark.parametrize("command", FOLDERS)
def test_overwriting_a_folder_keeps_the_users_own_files_in_it(command, source, tmp_path):
    out = tmp_path / "out"
    FOLDERS[command](source, out)
    ours = set(out.rglob("*"))
    assert {stat.S_IMODE(path.stat().st_mode) for path in [out, *ours]} <= {0o600, 0o700}
    own = ["mapping.csv", "model/training.json", "events/notes.parquet", "labels/mine/0.parquet"]
    own = [out / name for name in own if command != "yaib" or "labels" not in name]
    for file in own:
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text("the only copy")
    with pytest.raises(pi.InputError, match="pass --overwrite"):
        FOLDERS[command](source, out)
    FOLDERS[command](source, out, overwrite=True)
    assert {file.read_text() for file in own} == {"the only copy"}
    assert ours <= set(out.rglob("*"))
    assert list(tmp_path.iterdir()) == [out]


def test_a_conversion_keeps_an_input_that_lies_in_its_output(source, tmp_path):
    pi.convert("table", source, tmp_path / "out")
    inside = write_source(tmp_path / "out" / "raw")
    pi.convert("table", inside, tmp_path / "out", overwrite=True)
    assert (inside / "events.csv").exists()
    with pytest.raises(pi.InputError, match="would replace an input"):
        pi.convert("table", tmp_path / "out", tmp_path / "out", overwrite=True)


def test_a_released_dataset_is_replaced(source, tmp_path):
    released = next(RELEASED.rglob("dataset.json")).parent
    out = shutil.copytree(released, tmp_path / "out")
    assert len(pi.convert("table", source, out, overwrite=True).stays()) == 1


def test_inspect_replaces_its_own_page_and_no_other(source, tmp_path):
    for _ in range(2):
        inspect(source, tmp_path / "report.html")
    (tmp_path / "thesis.html").write_text("the only copy")
    with pytest.raises(pi.InputError, match="not an earlier report"):
        inspect(source, tmp_path / "thesis.html")
    assert (tmp_path / "thesis.html").read_text() == "the only copy"


@pytest.mark.parametrize("command", [*FOLDERS.values(), inspect], ids=[*FOLDERS, "inspect"])
def test_a_second_run_on_one_output_is_refused(command, source, tmp_path):
    with (
        Output(tmp_path / "out.html", written.REPORT).claimed(),
        pytest.raises(pi.InputError, match="Another run is writing"),
    ):
        command(source, tmp_path / "out.html")


@pytest.mark.parametrize("command", [*FOLDERS.values(), inspect], ids=[*FOLDERS, "inspect"])
def test_a_full_disk_gives_a_message_and_no_output(command, source, tmp_path, monkeypatch):
    def refuse(*arguments, **keywords):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(Output, "publish", refuse)
    with pytest.raises(pi.InputError, match="no room on the disk"):
        command(source, tmp_path / "out.html")
    assert not list(tmp_path.glob("out*"))


def stop(number, folder):
    command = [sys.executable, "-c", STOPPED, folder / "out", str(int(number))]
    return subprocess.run(command, env=os.environ | {"TMPDIR": str(folder)}, check=False).returncode


def test_sigterm_leaves_no_patient_data_behind(tmp_path):
    assert stop(signal.SIGTERM, tmp_path) == 128 + signal.SIGTERM
    assert not list(tmp_path.iterdir())


def test_the_next_run_removes_what_a_killed_one_left_but_not_a_live_ones_files(
    source, tmp_path, monkeypatch
):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with temporary_folder() as live:
        assert stop(signal.SIGKILL, tmp_path) == -signal.SIGKILL
        assert len(list(tmp_path.rglob("*.parquet"))) == 2
        FOLDERS["meds"](source, tmp_path / "out")
        assert set(tmp_path.iterdir()) == {tmp_path / "out", live}
    assert not (tmp_path / "out" / "dyn.parquet").exists()


def test_an_unwritable_place_is_named_without_the_work_folder(source, tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(pi.InputError, match=r"out\.html: Not a directory\.$"):
        inspect(source, tmp_path / "file" / "folder" / "out.html")
