"""The bundled model, as a clinician would try it."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import pulse_interop as pi
from model.sense import COLLAPSE, MOVES, Probe
from pulse_interop.schemas.cut import known_at
from pulse_interop.schemas.variables import variables
from tests.tasks.worked import dataset, event, stay

DEATH = "mortality_hospital"
TASKS = [DEATH, "aki_24h", "map<65 in 8h", "lact>2 in 24h"]
WELL = {"hr": 72, "map": 88, "resp": 14, "tgcs": 15, "lact": 1}
UNWELL = {"hr": 110, "map": 63, "resp": 24, "o2sat": 94, "lact": 4, "crea": 2.1}


@pytest.fixture(scope="module")
def model():
    return pi.load_model("pulse-open", "cpu")


@pytest.fixture(scope="module")
def probe(model, demo):
    return Probe(model, demo("mimic-iv"))


def charted(values, hours):
    return [
        event(name, hour, value, unit=variables()[name].unit)
        for hour in hours
        for name, value in values.items()
    ]


def risks(model, hour, *stays, task=DEATH):
    data = dataset(*(stay(*events, los=hour + 1) for events in stays))
    return model.predict(data, tasks=task, hours=hour)[task].to_numpy()


def test_it_is_small_and_only_open_data_trained_it(model):
    trained = model.trained
    assert [target.name for target in trained.targets] == [DEATH, "aki_24h"]
    assert str(trained.hours) == "all"
    assert {(stage.source, stage.public) for stage in trained.history} == {
        ("p12", True),
        ("p19", True),
    }
    assert sum(weight.nbytes for weight in trained.network.state_dict().values()) < 9_800_000


@pytest.mark.parametrize("hours", [1, 24])
@pytest.mark.parametrize("variable", MOVES)
def test_a_life_threatening_value_raises_the_risk_of_real_stays(probe, variable, hours):
    normal, threatening = probe.moved(variable, hours)
    assert np.mean(threatening > normal) >= 0.9


def test_a_collapse_in_the_last_hour_shows_at_once(probe):
    before, after = probe.risks({}, 1), probe.risks(COLLAPSE, 1)
    assert (after > before).all()
    assert np.median(after / before) > 3


@pytest.mark.parametrize("hour", [120, 480])
def test_a_dying_and_a_well_patient_differ_late_in_the_stay(model, hour):
    early, late = charted(WELL, [1, 24, 46]), [hour - 20, hour - 1]
    dying = {"hr": 30, "map": 30, "resp": 4, "tgcs": 3, "lact": 18}
    high, low = risks(model, hour, early + charted(dying, late), early + charted(WELL, late))
    assert high > 0.3
    assert low < 0.1


def test_a_higher_potassium_never_lowers_the_risk(model):
    courses = (charted(UNWELL | {"k": k}, range(0, 24, 4)) for k in (4.5, 6, 7, 9))
    assert (np.diff(risks(model, 24, *courses)) > 0).all()


def test_the_parts_of_the_gcs_give_the_risk_of_their_total(model):
    scores = {"tgcs": 3}, {"egcs": 1, "vgcs": 1, "mgcs": 1}
    total, parts = risks(model, 24, *(charted(UNWELL | one, [1, 8, 16, 24]) for one in scores))
    assert parts == pytest.approx(total)


def test_each_hour_of_oliguria_is_explained_as_harmful(model):
    data = dataset(stay(*charted(UNWELL | {"urine": 15}, np.arange(24) + 0.25)))
    urine = model.explain(data, hours=24).query("variable == 'urine'")
    assert len(urine) == 25
    assert (urine["effect"] > 0).all()


def test_a_forecast_follows_its_variable_its_limit_and_its_horizon(model):
    def forecast(pressure, task):
        return risks(model, 24, charted(WELL | {"map": pressure}, range(1, 25)), task=task)[0]

    assert forecast(95, "map<65 in 8h") < 0.15 < 0.5 < forecast(67, "map<65 in 8h")
    assert forecast(75, "map<55 in 8h") < forecast(75, "map<65 in 8h")
    assert forecast(75, "map<65 in 1h") < forecast(75, "map<65 in 8h")
    assert forecast(75, "map<65 in 8h") < forecast(75, "map<65 in 48h")


@pytest.mark.parametrize(
    ("task", "message"),
    [
        ("sepsis_6h", "was not trained for sepsis_6h.*It has mortality_hospital, aki_24h"),
        ("mapp<65 in 8h", 'does not forecast mapp. Did you mean "map"'),
        ("map<65 in 72h", "1 to 48 hours ahead"),
        ("crea>177 in 24h", "crea is in mg/dL"),
    ],
)
def test_a_task_that_it_cannot_answer_is_refused(model, task, message):
    with pytest.raises(pi.InputError, match=message):
        model.predict(dataset(stay()), tasks=task)


def test_a_risk_is_the_same_alone_with_all_hours_and_from_the_record_cut_there(model, demo):
    site = demo("mimic-iv")
    site = site.subset(site.stays().query("los > 6")["stay_id"].head(4))
    whole = model.predict(site, tasks=TASKS, hours="all")
    for hour in (3, 24, 77, 140):
        expected = whole[whole["hour"] == hour].reset_index(drop=True)
        cut = replace(site, event_shards=[known_at(shard, hour) for shard in site.shards()])
        for data in (site, cut):
            alone = model.predict(data, tasks=TASKS, hours=hour)
            pd.testing.assert_frame_equal(alone, expected, atol=1e-5, check_dtype=False)
    assert whole[TASKS].notna().mean().min() > 0.95


def test_an_embedding_and_an_explanation_are_given_at_any_hour(model):
    data = dataset(stay(*charted(WELL | {"map": 68}, range(1, 200, 2)), los=201))
    vectors = model.embed(data, hours="6,200").filter(like="embedding")
    assert vectors.notna().all(axis=None)
    assert not np.allclose(*vectors.to_numpy())
    effects = model.explain(data, hours=200, task="map<65 in 8h", top=1)
    assert effects["variable"][0] == "map"
    assert effects["risk"][0] == pytest.approx(
        model.predict(data, hours=200, tasks="map<65 in 8h")["map<65 in 8h"][0], abs=1e-5
    )
