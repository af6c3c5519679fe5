import pytest
from typer.testing import CliRunner

import pulse_interop as pi
from pulse_interop.cli import app
from tests.api.icu import icu
from tests.api.icu import model as hourly_model
from tests.training.judged import hospital, model
from tests.training.ward import part

TASK = "mortality_hospital"
OTHER = hospital(300, "elsewhere")


def rarer(every):
    """Labels with only some of the deaths."""
    stays = OTHER.stays()
    died = stays["died_in_hospital"] & (stays.index % every == 0)
    return stays[["stay_id"]].assign(**{TASK: died.astype(int)})


def test_risks_come_to_fit_the_outcomes_in_the_same_order_and_the_test_part_is_left(tmp_path):
    labels, before = rarer(2), model().predict(OTHER)[TASK]
    pi.recalibrate(model(), OTHER, tmp_path / "fitted", labels=labels)
    fitted = pi.load_model(tmp_path / "fitted")
    after, is_test = fitted.predict(OTHER)[TASK], part(OTHER).parts["part"].to_numpy() == "test"
    observed = labels[TASK][~is_test].mean()
    assert before[~is_test].mean() > 1.5 * observed
    assert after[~is_test].mean() == pytest.approx(observed, rel=0.1)
    assert after.corr(before, method="spearman") == pytest.approx(1)
    assert model().predict(OTHER)[TASK].equals(before)

    labels.loc[is_test, TASK] = 1
    blind = pi.recalibrate(model(), OTHER, labels=labels)
    assert blind.trained.version == fitted.trained.version
    result = pi.evaluate(fitted, OTHER, tasks=TASK)
    assert result.stays == is_test.sum()


def test_the_stays_that_trained_the_model_do_not_calibrate_it():
    stage = pi.recalibrate(model(), hospital()).trained.history[-1]
    assert (stage.stage, stage.stays) == (
        "recalibrate",
        len(part(hospital()).stay_ids("validation")),
    )


def test_a_handful_of_outcomes_gives_a_warning_that_the_model_keeps():
    fitted = pi.recalibrate(model(), OTHER, labels=rarer(20))
    assert "fewer than 10 outcomes" in fitted.trained.warnings[-1]


def test_a_task_that_the_model_was_not_trained_for_is_refused(tmp_path):
    with pytest.raises(pi.InputError, match="and not los_3d"):
        pi.recalibrate(model(), OTHER, tmp_path / "out", tasks="los_3d")
    assert not list(tmp_path.iterdir())


def test_the_command_says_how_the_risks_moved(tmp_path):
    OTHER.subset(OTHER.stays()["stay_id"], tmp_path / "data")
    model().save(tmp_path / "model")
    paths = tmp_path / "model", tmp_path / "data", "--out", tmp_path / "out"
    ran = CliRunner().invoke(app, ["recalibrate", *map(str, paths)], catch_exceptions=False)
    assert "had the outcome. The mean risk was" in ran.output
    assert pi.load_model(tmp_path / "out").trained.version != model().trained.version


def test_an_hourly_model_is_fitted_over_all_its_hours():
    stays = icu(80, is_open=False)
    usual, every, one = (
        pi.recalibrate(hourly_model(), stays, source="table", hours=hours).trained.version
        for hours in (None, "all", 24)
    )
    assert usual == every != one
