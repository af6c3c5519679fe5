"""What each entry point loads, and how the command line fails."""

import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

import pulse_interop as pi

HEAVY = {
    "torch",
    "transformers",
    "polars",
    "pandas",
    "pyarrow",
    "numpy",
    "pint",
    "pydantic",
    "rich",
}


def loaded_by(program):
    listing = "import sys; print(*{name.split('.')[0] for name in sys.modules})"
    printed = subprocess.check_output([sys.executable, "-c", f"{program}\n{listing}"], text=True)
    return set(printed.splitlines()[-1].split())


def run(*arguments):
    command = [sys.executable, "-m", "pulse_interop", *arguments]
    return subprocess.run(command, capture_output=True, text=True)


def test_importing_the_package_and_asking_for_help_load_nothing_heavy():
    program = "from pulse_interop.cli import app; app(['--help'], standalone_mode=False)"
    assert not loaded_by(program) & HEAVY


def test_conversion_never_loads_torch(open_data):
    program = (
        f"import pulse_interop as pi; pi.convert('omop', '{open_data}/mimic-iv-omop-demo/csv')"
    )
    assert "torch" not in loaded_by(program)


@pytest.mark.parametrize("source", ["eicu", "fhir", "hirid", "omop", "p12", "table", "mimic"])
def test_a_wrong_source_gives_one_message_and_no_output(source, open_data, tmp_path):
    ran = run("convert", "--source", source, open_data / "mimic-iv-demo", "--out", tmp_path / "out")
    assert ran.returncode == 1
    assert ran.stderr.startswith("Error: ")
    assert "Traceback" not in ran.stderr
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("source", [None, "fhir", "hirid", "p12"])
def test_a_database_url_given_to_what_cannot_read_it_is_not_repeated(source):
    with pytest.raises(pi.InputError) as refusal:
        pi.labels("postgresql://me:hunter2@127.0.0.1/cdm", source=source)
    assert "hunter2" not in str(refusal.value)


def test_predicting_loads_no_library_that_only_training_or_drawing_needs(tmp_path):
    dataset = next((Path(__file__).parents[1] / "released").rglob("dataset.json")).parent
    arguments = ["predict", "pulse-open", str(dataset), "--out", str(tmp_path / "risks.csv")]
    program = f"from pulse_interop.cli import app; app({arguments}, standalone_mode=False)"
    unneeded = {"transformers", "huggingface_hub", "sklearn", "matplotlib"}
    assert not loaded_by(program) & unneeded


@pytest.mark.skipif(sys.platform != "linux", reason="torch has GNU's OpenMP only on Linux")
@pytest.mark.parametrize(
    ("own", "spins"),
    [({}, 1000), ({"GOMP_SPINCOUNT": "7"}, 7), ({"OMP_WAIT_POLICY": "passive"}, 0)],
)
def test_threads_soon_give_up_a_core_unless_the_user_says_otherwise(own, spins):
    """OpenMP itself reports what it was given. Loading it alone spares importing torch."""
    library = Path(find_spec("torch").origin).with_name("lib") / "libgomp.so.1"
    program = f"import pulse_interop, ctypes; ctypes.CDLL({str(library)!r})"
    inherited = {name: value for name, value in os.environ.items() if "OMP_" not in name}
    environment = inherited | own | {"OMP_DISPLAY_ENV": "verbose"}
    command = [sys.executable, "-c", program]
    ran = subprocess.run(command, env=environment, capture_output=True, text=True, check=True)
    assert f"GOMP_SPINCOUNT = '{spins}'" in ran.stderr
