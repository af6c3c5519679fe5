import errno

import pytest
import torch

import pulse_interop as pi
from pulse_interop.model.trained import TrainedModel
from tests.tasks.worked import dataset, event, stay
from tests.training.judged import QUICK, hospital, model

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


def test_risks_never_replace_their_own_input(tmp_path):
    stays, events = tmp_path / "stays.csv", tmp_path / "events.csv"
    stays.write_text("stay_id,age,los\n1,60,2\n")
    events.write_text("stay_id,offset,code,value\n1,0.1,hr,80\n")
    before = events.read_text()
    with pytest.raises(pi.InputError, match=r"events\.csv"):
        model().predict(tmp_path, source="table", out=events, overwrite=True)
    assert events.read_text() == before


def test_a_full_disk_does_not_cost_a_trained_model(tmp_path, monkeypatch):
    def train():
        return pi.finetune(hospital(60), tmp_path / "model", preset="tiny", settings=QUICK)

    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patched:
        patched.setattr(TrainedModel, "write", full)
        with pytest.raises(pi.InputError, match="full"):
            train()
    assert not (tmp_path / "model").exists()

    # No step of training is taken again.
    monkeypatch.setattr(torch.Tensor, "backward", full)
    train()
    assert pi.load_model(tmp_path / "model").predict(hospital(60))["mortality_hospital"].any()
