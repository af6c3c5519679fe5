import json
import sys

import pytest

from pulse_interop.cli import main

URL = "postgresql://reader:hunter2@localhost/cdm"


@pytest.fixture
def failure(monkeypatch, tmp_path):
    """Run a command that must stop, and return what it exits with."""

    def run(command):
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr(sys, "argv", ["pulse-interop", *command.split()])
        with pytest.raises(SystemExit) as stopped:
            main()
        return stopped.value.code

    return run


@pytest.mark.parametrize(
    ("command", "message"),
    [
        (f"convert --source omop cdm {URL} --out out", "1 argument too many"),
        ("convert --source fhir x --set token= hunter2 --out out", "1 argument too many"),
        ("convert --source fhir x --set token:hunter2 --out out", "write KEY=VALUE"),
        (f"convert --source omop cdm --workers {URL} --out out", "'--workers'"),
        (f"convert --source {URL} omop --out out", "reader:***@localhost"),
        (URL, "No such command"),
    ],
)
def test_a_password_in_the_wrong_place_is_not_repeated(command, message, failure, capsys):
    code = failure(command)
    printed = f"{capsys.readouterr()} {code}"
    assert message in printed
    assert "hunter2" not in printed


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("predict absent data --json --out risks.csv", "There is no model absent"),
        ("predict pulse-open data --json", "Missing option '--out'"),
        (f"predict pulse-open data --json --out risks.csv --source {URL}", "reader:***@localhost"),
        ("predict pulse-open data --huors 24 --json --out risks.csv", "--huors"),
    ],
)
def test_a_program_that_asked_for_json_gets_its_error_as_json(command, message, failure, capsys):
    assert failure(command)
    assert message in json.loads(capsys.readouterr().out)["error"]
