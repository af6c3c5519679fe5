import pytest

import pulse_interop as pi
from tests.tasks.worked import dataset, event, stay

STAYS = dataset(stay(event("hr", 1, 80)))


def test_a_tilde_is_the_home_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)
    pi.labels(STAYS, cohort="all", out="~/labels.csv")
    pi.export(STAYS, "meds", "~/meds")
    written = {str(path.relative_to(tmp_path)) for path in tmp_path.glob("*/*")}
    assert written == {"home/labels.csv", "home/meds"}


@pytest.mark.parametrize("name", ["", "labels.xlsx"])
def test_an_unusable_output_is_refused_before_the_input_is_read(tmp_path, name):
    with pytest.raises(pi.InputError, match=r"name a \.csv or \.parquet file"):
        pi.labels(tmp_path / "absent", out=tmp_path / name, overwrite=True)
