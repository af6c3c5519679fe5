"""Plugins as they are installed: a module and its package's metadata, on the path."""

import os
import subprocess
import sys

import pytest

import pulse_interop as pi
from pulse_interop.adapters.registry import open_adapter

PLUGIN = '''
from pulse_interop.adapters import Adapter, hookimpl

class Ward(Adapter):
    """One invented stay."""
    name = "{name}"
    def stays(self): return {{"stay_id": [1]}}
    def records(self, part): return []

@hookimpl
def pulse_interop_adapter():
    return Ward
'''


@pytest.fixture(scope="module")
def cli(tmp_path_factory):
    site = tmp_path_factory.mktemp("site-packages")
    for package, name, code in [
        ("good", "ward", PLUGIN),
        ("crashing", "crash", "import a_missing_library"),
        ("misspelt", "typo", PLUGIN.replace("def pulse_interop_adapter", "def pulse_adapter")),
        ("first", "twin", PLUGIN),
        ("second", "twin", PLUGIN),
        ("usurper", "omop", PLUGIN),
    ]:
        (site / f"{package}.py").write_text(code.format(name=name))
        metadata = site / f"{package}-1.dist-info"
        metadata.mkdir()
        (metadata / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {package}\nVersion: 1\n")
        (metadata / "entry_points.txt").write_text(f"[pulse_interop]\n{name} = {package}\n")

    def run(*arguments):
        environment = os.environ | {"PYTHONPATH": str(site), "COLUMNS": "300"}
        command = [sys.executable, "-m", "pulse_interop", *arguments]
        return subprocess.run(command, env=environment, capture_output=True, text=True, cwd=site)

    return run


def test_sources_lists_what_works_and_names_each_bad_plugin(cli):
    listed = cli("sources")
    assert listed.returncode == 0
    for expected in [
        "ward: One invented stay.",
        "p12: PhysioNet",
        "lab_delay",
        "plugin crashing is broken: ModuleNotFoundError",
        "plugin misspelt is broken",
        'first and second both offer "twin"',
        "usurper is ignored",
    ]:
        assert expected in listed.stdout


def test_a_plugin_converts_beside_broken_ones(cli):
    assert "1 stays" in cli("convert", "--source", "ward", ".", "--out", "dataset").stdout
    refused = cli("convert", "--source", "crash", ".", "--out", "other")
    assert (refused.returncode, refused.stderr.count("\n")) == (1, 1)


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        ("mimic", {}, 'Did you mean "mimic-iv"'),
        ("p12", {"lab_dealy": 1}, 'Did you mean "lab_delay"'),
        ("p12", {"lab_delay": "soon"}, "option lab_delay: Input should be a valid number"),
    ],
)
def test_a_wrong_source_or_option_is_named(source, options, message):
    with pytest.raises(pi.InputError, match=message):
        pi.convert(source, ".", **options)


@pytest.mark.parametrize("source", ["hirid", "p12"])
def test_a_source_of_files_refuses_frames(source):
    with pytest.raises(pi.InputError, match="folder or archive, not a dict"):
        pi.convert(source, {"stays": []})


def test_a_runs_own_work_inside_the_input_does_not_count_as_a_change(tmp_path):
    (tmp_path / "1.txt").write_text("one")
    adapter = open_adapter("p12", str(tmp_path), {})
    before = adapter.fingerprint()
    (tmp_path / ".dataset.partial").mkdir()
    (tmp_path / ".dataset.partial" / "lock").touch()
    assert adapter.fingerprint() == before
    (tmp_path / "1.txt").write_text("another")
    assert adapter.fingerprint() != before
