"""The plugin under adapters/, installed as its users install it."""

import os
import shutil
import subprocess
import sys
from itertools import islice
from pathlib import Path

import pytest

import pulse_interop as pi
from pulse_interop.tables import archive_members

PACKAGE = Path(__file__).parents[2] / "adapters" / "pulse-interop-p19"
STAY = """\
HR|FiO2|Calcium|Age|Gender|Unit1|Unit2|HospAdmTime|ICULOS|SepsisLabel
80|NaN|1.1|100|0|0|1|-12|6|0
NaN|NaN|NaN|100|0|0|1|-12|9|1
NaN|0.4|8.5|100|0|0|1|-12|12|1
NaN|NaN|NaN|100|0|0|1|-12|18|1
"""


@pytest.fixture(scope="module")
def python(tmp_path_factory):
    """Run Python with the plugin installed, apart from the tests' own environment."""
    site = tmp_path_factory.mktemp("site")
    install = ["pip", "install", "--quiet", "--no-deps", "--no-build-isolation", "--target", site]
    subprocess.run([sys.executable, "-m", *install, PACKAGE], check=True)

    def run(code, *arguments):
        command = [sys.executable, "-c", code, *arguments]
        environment = {**os.environ, "PYTHONPATH": str(site)}
        return subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=True).stdout

    return run


def test_the_installed_plugin_is_listed_and_converts(python, tmp_path):
    command_line = "from pulse_interop.cli import main; main()"
    (tmp_path / "set").mkdir()
    (tmp_path / "set" / "p000001.psv").write_text(STAY)
    archive = shutil.make_archive(tmp_path / "set", "zip", tmp_path, "set")
    assert b"p19" in python(command_line, "sources")
    python(command_line, "convert", "--source", "p19", archive, "--out", tmp_path / "out")

    dataset = pi.open_dataset(tmp_path / "out")
    stay = dataset.stays().loc[0, ["stay_id", "age", "sex", "observed_until"]]
    assert stay.tolist() == ["p000001", 90, "female", 0.75]
    assert dataset.events()[["event", "offset", "value"]].dropna().to_numpy().tolist() == [
        ["icu_type", 0, 4],
        ["cai", 0.25, 1.1],
        ["hr", 0.25, 80],
        ["ca", 0.5, 8.5],
        ["fio2", 0.5, 40],
    ]
    [onset] = dataset.events(variables="sepsis_onset").itertuples()
    assert (onset.offset, onset.known_offset > 0.75) == (15 / 24, True)
    sepsis = pi.labels(dataset, "sepsis_6h", "8,9,12,15", cohort="all")["sepsis_6h"]
    assert sepsis.fillna(-1).tolist() == [0, 1, 1, -1]


def test_the_plugin_conforms_on_real_records(python, open_data, tmp_path):
    for name, file in islice(archive_members(open_data / "p19/training_setB.tar.xz"), 300):
        (tmp_path / Path(name).name).write_bytes(file.read())
    check = (
        "import sys; from pulse_interop.testing import check_adapter; "
        "print(len(check_adapter('p19', sys.argv[1]).stay_table))"
    )
    assert int(python(check, tmp_path)) == 300
