import pytest
from typer.testing import CliRunner

from pulse_interop.cli import app


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("convert x --set out=y", "Write --out in its place"),
        ("convert x --set workers=2", "Write --workers in its place"),
        ("labels x --set hospital-los=true", "Write --hospital-los in its place"),
        ("finetune x --set start=scratch", "Write --from in its place"),
        ("inspect x --set workers=2", "workers is no adapter option"),
        ("export x --to meds --set data=y", "data is no adapter option"),
        ("predict pulse-open x --set patients=1 --set patients=2", "write patients=A,B"),
        ("convert x --set patients", "write KEY=VALUE"),
    ],
)
def test_a_mistaken_set_is_a_usage_error(command, message, tmp_path):
    arguments = [*command.split(), "--source", "fhir", "--out", str(tmp_path / "out")]
    result = CliRunner().invoke(app, arguments, catch_exceptions=False)
    assert result.exit_code == 2
    assert message in result.output
