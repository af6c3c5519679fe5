"""Training the hourly network, and what it keeps of its start."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
import torch
from sklearn.metrics import roc_auc_score

from pulse_interop import InputError
from pulse_interop.model.hourly.pretraining import FutureExtremes
from pulse_interop.model.inference import predict
from pulse_interop.model.randomness import KeyedRandom
from pulse_interop.model.trained import load_trained
from pulse_interop.schemas.labels import Target
from pulse_interop.training.examples import Examples
from pulse_interop.training.pretraining import pretrain
from tests.training.ward import SERIES, deaths, part, small, tune, ward

WARD = ward(200)
DEATH, FORECAST = "mortality_hospital", "hr>100 in 8h"


@pytest.fixture(scope="module")
def base():
    return pretrain([part(WARD)], small("default", pretrain__epochs=6))


@pytest.fixture(scope="module")
def model(base):
    return tune(part(WARD), hourly(deaths(WARD)), None, small(start=base, finetune__epochs=4), base)


def hourly(table, hours=range(4, 37, 2)):
    rows = np.repeat(np.arange(len(table)), len(hours))
    return table.take(rows).append_column("hour", [np.tile(hours, len(table))])


def risks(model, task, data=WARD, hour=24):
    return predict(model, data, hour, tasks=[task]).risks[task].to_numpy()


def last_values(data, variable, hour):
    events = data.events(variables=variable).query(f"offset <= {hour} / 24")
    return events.groupby("stay_id")["value"].last()[data.stays()["stay_id"]].to_numpy()


def test_pretraining_teaches_forecasts_that_hold_for_new_patients(base):
    new = ward(100, seed=1)
    ahead = new.events(variables="hr").query("1 < offset <= 32 / 24")
    passed = ahead.groupby("stay_id")["value"].max()[new.stays()["stay_id"]] > 100
    assert roc_auc_score(passed, risks(base, FORECAST, new)) > 0.9
    assert risks(base, FORECAST, new).mean() == pytest.approx(passed.mean(), abs=0.08)
    assert (risks(base, "hr>110 in 8h") < risks(base, FORECAST)).all()


def test_what_is_forecast_is_not_in_the_input(base):
    def batch(data):
        objective = FutureExtremes(base.network, base.tokenizer, small("default").pretrain)
        stays = base.tokenizer.encode([(data, data.stay_table)], np.inf)
        hours = objective._drawn(stays, KeyedRandom(1))[1]
        return objective.prepare(stays, KeyedRandom(1), torch.device("cpu")).tensors, hours

    events = WARD.event_shards[0]
    later = pc.if_else(pc.greater(events["offset"], 1), 0.0, events["value"])
    (ours, hours), (theirs, _) = map(
        batch, (WARD, replace(WARD, event_shards=[events.set_column(2, "value", later)]))
    )
    assert ours["features"][hours <= 24].equal(theirs["features"][hours <= 24])
    assert not ours["features"][hours > 24].equal(theirs["features"][hours > 24])
    assert not ours["passed"].equal(theirs["passed"])


def test_fine_tuning_learns_every_hour_and_leaves_the_forecasts_as_they_were(base, model, tmp_path):
    new = ward(100, seed=1)
    for hour in (6, 23.5, 36):
        assert roc_auc_score(deaths(new)[DEATH], risks(model, DEATH, new, hour)) > 0.9
    model.save(tmp_path / "model")
    loaded = load_trained(tmp_path / "model", "cpu")
    np.testing.assert_array_equal(risks(loaded, FORECAST), risks(base, FORECAST))
    np.testing.assert_array_equal(risks(loaded, DEATH), risks(model, DEATH))


@pytest.fixture(scope="module")
def with_drug(model):
    """Tuned for two tasks that one variable each defines: a new drug, and creatinine."""
    site = ward(300, 2, SERIES | {"site/drug": ("input", "mg/h", 40, 5, 0, 1)})
    stay_ids, rows = site.stay_table["stay_id"], []
    for hour in range(20, 37, 2):
        given = site.events().query(f"event == 'site/drug' and offset <= {hour} / 24")["stay_id"]
        answers = {
            "on_drug": pc.is_in(stay_ids, pa.array(given)).cast(pa.int8()),
            "remaining_los": (100 * last_values(site, "crea", hour)).astype(np.float32),
        }
        rows.append(pa.table({"stay_id": stay_ids, "hour": [hour] * 300, **answers}))
    return site, tune(
        part(site), pa.concat_tables(rows), None, small(start=model, finetune__epochs=16), model
    )


def test_a_new_head_follows_the_new_variable_that_defines_it(with_drug):
    site, tuned = with_drug
    events = site.event_shards[0]
    without = replace(site, event_shards=[events.filter(pc.field("event") != "site/drug")])
    given = site.stays()["stay_id"].isin(
        events.to_pandas().query("event == 'site/drug' and offset < 1")["stay_id"]
    )
    assert np.median(risks(tuned, "on_drug", site)[given]) > 0.8
    assert np.median(risks(tuned, "on_drug", without)[given]) < 0.2


def test_a_head_learns_a_sharp_threshold_and_the_time_before_the_icu(base):
    def site(seed):
        data = ward(300, seed)
        days = np.random.default_rng(seed).choice([0.0, 0.1, 3.0, 9.0], 300)
        column = data.stay_table.column_names.index("hospital_admission_offset")
        stays = data.stay_table.set_column(column, "hospital_admission_offset", [-days])
        labels = {"from_a_ward": days > 1, "in_a_band": abs(last_values(data, "hr", 24) - 88) < 7}
        labels = {task: answers.astype(np.int8) for task, answers in labels.items()}
        return replace(data, stay_table=stays), pa.table({"stay_id": stays["stay_id"], **labels})

    (data, labels), (new, truth) = site(3), site(4)
    tuned = tune(part(data), labels, 24, small(start=base, finetune__epochs=6), base)
    for task in ("from_a_ward", "in_a_band"):
        assert roc_auc_score(truth[task], risks(tuned, task, new)) > 0.93


def test_a_regression_gives_values_in_the_labels_unit_and_range(with_drug):
    site, tuned = with_drug
    truth, found = 100 * last_values(site, "crea", 24), risks(tuned, "remaining_los", site)
    assert np.abs(found - truth).mean() < np.abs(np.median(truth) - truth).mean() / 2
    wild = ward(5, series=SERIES | {"crea": ("lab", "mg/dL", 5, 30, 0, 0)})
    assert risks(tuned, "remaining_los", wild).max() < 220


def test_the_starts_other_tasks_are_kept_exactly(model, with_drug):
    site, tuned = with_drug
    assert list(tuned.question.tasks) == ["on_drug", "remaining_los", DEATH]
    for task in (DEATH, FORECAST):
        np.testing.assert_allclose(risks(tuned, task, site), risks(model, task, site), atol=1e-6)


def test_a_task_that_got_worse_keeps_the_starts_head_while_another_is_learned(model):
    died = deaths(WARD)[DEATH].to_numpy()
    is_train = part(WARD).parts["part"].to_numpy() == "train"
    labels = deaths(WARD).set_column(1, DEATH, [died ^ is_train]).append_column("other", [died])
    tuned = tune(part(WARD), hourly(labels), None, small(start=model, finetune__epochs=4), model)
    assert "keeps unsaved's weights" in " ".join(tuned.warnings)
    assert roc_auc_score(died, risks(tuned, DEATH)) == roc_auc_score(died, risks(model, DEATH))
    assert roc_auc_score(died, risks(tuned, "other")) > 0.9


def test_a_task_is_dropped_where_it_was_not_trained_for_the_new_hours(model):
    labels = hourly(deaths(WARD).rename_columns(["stay_id", "other"]), [2])
    tuned = tune(part(WARD), labels, None, small(start=model), model)
    assert tuned.targets == [Target("other")]
    assert f"lacks unsaved's {DEATH}" in " ".join(tuned.warnings)
    assert (str(tuned.hours_for(["other"])), str(tuned.hours_for([FORECAST]))) == ("2", "all")


def test_a_model_for_children_keeps_nothing_that_adults_taught(model):
    ages = WARD.stay_table.schema.get_field_index("age")
    children = replace(WARD, stay_table=WARD.stay_table.set_column(ages, "age", [[6.0] * 200]))
    labels = deaths(WARD).rename_columns(["stay_id", "mortality_icu"])
    tuned = tune(part(children), labels, 24, small(start=model), model)
    assert tuned.targets == [Target("mortality_icu")]
    with pytest.raises(InputError, match="gives no forecasts"):
        risks(tuned, FORECAST)


def test_an_hours_chance_of_being_drawn_does_not_tell_how_long_the_stay_lasts():
    lengths = np.tile([24, 240], 2000)
    stay = np.repeat(np.arange(len(lengths)), lengths)
    examples = Examples(stay, np.concatenate([np.arange(1.0, one + 1) for one in lengths]), {})
    drawn = examples.drawn(np.arange(len(lengths)), 8, KeyedRandom(0))
    first_day = drawn[examples.hours[drawn] <= 24]
    assert len(drawn) / len(lengths) == pytest.approx(8, rel=0.03)
    assert (lengths[stay[first_day]] == 24).mean() == pytest.approx(0.5, abs=0.02)
