from dataclasses import replace

import pytest
from typer.testing import CliRunner

import pulse_interop as pi
from pulse_interop.cli import app
from tests.tasks.worked import dataset, event, stay

STAYS = dataset(stay(event("hr", 1, 80)), stay(event("hr", 1, 90), codes=[("icd10", "I10")]))


@pytest.mark.parametrize("to", ["meds", "yaib"])
def test_an_export_that_fails_midway_leaves_the_earlier_one(tmp_path, to):
    out = pi.export(STAYS, to, tmp_path / "out", cohort="all")
    before = {file: file.read_bytes() for file in tmp_path.rglob("*.parquet")}
    with pytest.raises(pi.InputError, match="already exists"):
        pi.export(STAYS, to, out, cohort="all")
    damaged = replace(STAYS, event_shards=[STAYS.event_shards[0], tmp_path / "gone.parquet"])
    with pytest.raises(pi.InputError, match="missing or damaged"):
        pi.export(damaged, to, out, tasks="los_3d", cohort="all", overwrite=True)
    assert {file: file.read_bytes() for file in tmp_path.rglob("*.parquet")} == before


def test_an_export_never_replaces_its_own_input(tmp_path):
    out = pi.export(STAYS, "meds", tmp_path / "out")
    with pytest.raises(pi.InputError, match="replace an input"):
        pi.export(out / "data", "meds", out, source="table", overwrite=True)


def test_overwriting_replaces_an_earlier_export_and_no_other_folder(tmp_path):
    for to in ("yaib", "meds", "yaib"):
        out = pi.export(STAYS, to, tmp_path / "out", cohort="all", overwrite=True)
    assert not (out / "metadata").exists()
    (tmp_path / "thesis.txt").write_text("the only copy")
    with pytest.raises(pi.InputError, match="not an earlier export"):
        pi.export(STAYS, "meds", tmp_path, overwrite=True)
    assert (tmp_path / "thesis.txt").exists()


def test_events_are_exported_even_if_no_stay_can_be_labelled(tmp_path):
    out = pi.export(STAYS, "meds", tmp_path / "out")
    assert sorted(folder.name for folder in out.iterdir()) == ["data", "metadata"]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"to": "omop"}, "Choose meds or yaib"),
        ({"to": "yaib", "tasks": "phenotype"}, "one class a stay"),
        ({"to": "yaib", "tasks": "los_3d,los_7d"}, "one class a stay"),
        ({"to": "yaib", "splits": "site"}, "meds only"),
    ],
)
def test_what_a_layout_cannot_hold_is_refused(tmp_path, settings, message):
    with pytest.raises(pi.InputError, match=message):
        pi.export(STAYS, out=tmp_path / "out", cohort="all", **settings)
    assert not any(tmp_path.iterdir())


def test_the_command_writes_a_private_folder(demo, tmp_path):
    out = tmp_path / "out"
    command = ["export", str(demo("mimic-iv").path), "--to", "yaib", "--out", str(out)]
    printed = (
        CliRunner().invoke(app, [*command, "--tasks", "los_3d"], catch_exceptions=False).output
    )
    assert "The label is los_3d" in printed
    assert (out / "dyn.parquet").stat().st_mode & 0o077 == 0
