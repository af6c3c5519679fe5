"""Model folders that release 0.1.0 trained on the invented ward, with the risks that it gave."""

from pathlib import Path

import pytest

from pulse_interop.model.inference import predict
from pulse_interop.model.trained import load_trained
from pulse_interop.training.pretraining import pretrain
from tests.training.ward import deaths, part, small, tune, ward

WARD = ward(40)
STORED = {
    "blocks": ("6602f6977cb5", [0.107288, 0.155536, 0.106678, 0.167907]),
    "events": ("2b0c786aabc4", [0.139816, 0.141564, 0.140947, 0.139797]),
}


def risks(model):
    return predict(model, WARD, 24).risks["mortality_hospital"].to_pylist()[:4]


def stored(form):
    return load_trained(Path(__file__).with_name("0.1.0") / form, "cpu")


@pytest.mark.parametrize("form", STORED)
def test_a_format_1_model_gives_the_risks_that_it_gave_then(form):
    version, expected = STORED[form]
    assert stored(form).version == version
    assert risks(stored(form)) == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("form", STORED)
def test_a_format_1_model_trains_on_and_is_saved_whole(form, tmp_path):
    start = stored(form)
    start = pretrain([part(WARD)], small(start=start), start)
    tuned = tune(part(WARD), deaths(WARD), 24, small(start=start), start)
    tuned.save(tmp_path / "tuned")
    assert risks(load_trained(tmp_path / "tuned", "cpu")) == risks(tuned)
