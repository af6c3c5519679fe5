"""Faults, with real processes that are really killed."""

import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

import pulse_interop as pi
from tests.harmonize.invented import Generated, convert, record, same_tables

ROOT = Path(__file__).parents[3]
PROGRAM = """
import os, resource, signal, sys
import pulse_interop as pi
from pulse_interop.harmonize.engine import runner, stages
from tests.harmonize.invented import Generated

def kill_at_call(owner, name, call):
    original, calls = getattr(owner, name), iter(range(99))
    def deadly(*args):
        if next(calls) == call:
            os.kill(os.getpid(), signal.SIGKILL)
        return original(*args)
    setattr(owner, name, deadly)

{fault}
try:
    pi.convert(Generated, sys.argv[1], sys.argv[2], **{options})
except pi.InputError as error:
    sys.exit(str(error))
print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
"""


def start(source, fault="", **options):
    program = PROGRAM.format(fault=fault, options={"workers": 1} | options)
    command = [sys.executable, "-c", program, source, source.parent / "out"]
    return subprocess.Popen(command, cwd=ROOT, stdout=-1, stderr=-1, text=True)


def kill_while_reading(source, part):
    (source.parent / f"kill {part}").touch()
    assert start(source).wait() == -signal.SIGKILL


def reads(source):
    return (source.parent / "reads").read_text()


def resumed(source, **options):
    with pytest.raises(pi.InputError, match="not a dataset"):
        pi.open_dataset(source.parent / "out")
    dataset = pi.convert(Generated, source, source.parent / "out", workers=1, **options)
    assert not list(source.parent.glob(".*"))
    return dataset


def test_a_run_killed_while_reading_goes_on_with_the_unfinished_parts(source):
    kill_while_reading(source, "c")
    dataset = resumed(source)
    assert reads(source) == "abc" + "cd"
    assert same_tables(dataset, pi.convert(Generated, source))


@pytest.mark.parametrize("fault", ["stages, 'write_parquet', 1", "runner, 'discard_receipts', 0"])
def test_a_run_killed_later_keeps_its_finished_shards(source, fault):
    assert start(source, f"kill_at_call({fault})", rows=200_000).wait() == -signal.SIGKILL
    written = (source.parent / ".out.partial/dataset/events/00000.parquet").stat().st_mtime_ns
    dataset = resumed(source, rows=200_000)
    assert reads(source) == "abcd"
    assert dataset.event_shards[0].stat().st_mtime_ns == written
    assert same_tables(dataset, pi.convert(Generated, source, rows=200_000))


@pytest.mark.parametrize(("seed", "options"), [("22", {}), (None, {"rows": 10})])
def test_a_changed_input_or_option_starts_afresh(source, seed, options):
    kill_while_reading(source, "c")
    if seed:
        (source / "seed").write_text(seed)
    dataset = resumed(source, **options)
    assert reads(source) == "abc" + "abcd"
    assert same_tables(dataset, pi.convert(Generated, source, **options))


def test_a_changed_mapping_is_applied_without_reading_again(source, tmp_path):
    start(source, "kill_at_call(runner, 'discard_receipts', 0)").wait()
    (tmp_path / "site.csv").write_text("code,variable\nother,dbp\n")
    dataset = resumed(source, mapping=tmp_path / "site.csv")
    assert reads(source) == "abcd"
    assert set(dataset.events()["event"]) == {"hr", "sbp", "dbp"}


def test_a_disk_that_takes_no_more_gives_a_message_and_no_dataset(source):
    run = start(source, "resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))")
    message = run.communicate()[1]
    assert "Could not finish" in message
    assert "Traceback" not in message
    assert same_tables(resumed(source), pi.convert(Generated, source))


def test_a_second_run_on_one_output_is_refused_and_spoils_nothing(source):
    (source.parent / "wait b").touch()
    first = start(source)
    try:
        while not (source.parent / "reads").exists():
            time.sleep(0.05)
        with pytest.raises(pi.InputError, match="Another run is writing"):
            pi.convert(Generated, source, source.parent / "out")
    finally:
        (source.parent / "wait b").unlink()
    assert first.wait() == 0
    assert same_tables(pi.open_dataset(source.parent / "out"), pi.convert(Generated, source))


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak from /proc")
@pytest.mark.parametrize(
    "options",
    [{"rows": 1_500_000, "stays": 3000}, {"rows": 400_000, "stays": 1}],
    ids=["six million rows", "one stay of a million events"],
)
def test_memory_stays_under_the_limit(source, options):
    peak_kib = start(source, memory="1GB", workers=8, **options).communicate()[0]
    assert int(peak_kib) * 1024 < 1e9
    assert pi.open_dataset(source.parent / "out").manifest.counts["events"] > 1e6


def test_bad_input_leaves_nothing_behind(tmp_path):
    with pytest.raises(pi.InputError):
        convert([record("hr", 1, "high")], out=tmp_path / "out")
    assert not list(tmp_path.iterdir())


def test_a_dataset_is_replaced_only_when_asked_and_another_folder_never(tmp_path):
    convert([record("hr", 1, 80)], out=tmp_path / "out")
    with pytest.raises(pi.InputError, match="--overwrite"):
        convert([], out=tmp_path / "out")
    replaced = convert([record("hr", 1, 90)], out=tmp_path / "out", overwrite=True)
    assert replaced.events()["value"].tolist() == [90]
    with pytest.raises(pi.InputError, match="is not an earlier dataset"):
        convert([], out=tmp_path / "out" / "events", overwrite=True)


def test_a_dataset_is_its_documented_files_and_only_its_owner_reads_them(tmp_path):
    out = convert([record("hr", 1, 80)], out=tmp_path / "out").path
    files = {str(file.relative_to(out)) for file in out.rglob("*") if file.is_file()}
    tables = ("stays", "diagnoses", "audit", "dropped", "events/00000")
    assert files == {"dataset.json", *(f"{table}.parquet" for table in tables)}
    assert not any(entry.stat().st_mode & 0o077 for entry in (out, *out.rglob("*")))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"memory": "lots"}, "like 2GB"),
        ({"memory": "1MB"}, "1GB of memory"),
        ({"workers": 0}, "one"),
    ],
)
def test_an_impossible_budget_is_refused(options, message):
    with pytest.raises(pi.InputError, match=message):
        convert([], **options)
