import pytest
from typer.testing import CliRunner

import pulse_interop as pi
from pulse_interop.cli import app


def test_the_demo_never_replaces_a_folder_with_a_real_hospital_in_it(tmp_path):
    (tmp_path / "hospital.duckdb").write_text("the only copy")
    command = ["demo", "--out", str(tmp_path), "--overwrite"]
    with pytest.raises(pi.InputError, match="not an earlier demo"):
        CliRunner().invoke(app, command, catch_exceptions=False)
    assert (tmp_path / "hospital.duckdb").read_text() == "the only copy"
