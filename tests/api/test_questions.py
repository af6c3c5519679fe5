"""A model is judged on the question that it was trained for, and on patients that it never saw."""

import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import pulse_interop as pi
from pulse_interop.testing.hospital import synthetic_hospital
from pulse_interop.testing.writers import omop
from tests.training.judged import QUICK

TINY = {"preset": "tiny", "epochs": 1, "hours": 24}


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    return pi.convert("omop", omop.write(synthetic_hospital(240), folder / "cdm"))


@pytest.fixture(scope="module")
def model(site):
    return pi.finetune(site, settings=QUICK, **TINY)


def test_a_model_is_evaluated_against_the_outcome_that_it_learned(site, tmp_path):
    own = pi.labels(site, tasks="los_7d", hospital_los=True, gap=0, out=tmp_path / "own.parquet")
    pi.finetune(site, tmp_path / "model", labels=tmp_path / "own.parquet", settings=QUICK, **TINY)
    model = pi.load_model(tmp_path / "model")

    scores = pi.evaluate(model, site, all_stays=True).tasks["los_7d"].scores
    risks = model.predict(site).set_index("stay_id")["los_7d"]
    both = pd.concat(
        [own.set_index("stay_id")["los_7d"], risks], axis=1, keys=["label", "risk"]
    ).dropna()
    assert scores.values["auroc"] == pytest.approx(roc_auc_score(both["label"], both["risk"]))

    with pytest.raises(pi.InputError, match="trained for another los_7d"):
        pi.evaluate(model, site, labels=pi.labels(site, tasks="los_7d"))


def test_a_rule_in_splits_means_what_it_meant_in_training(site):
    model = pi.finetune(site, splits="fold=2/3", settings=QUICK | {"split_seed": 7}, **TINY)
    own, named = pi.evaluate(model, site), pi.evaluate(model, site, splits="fold=2/3")
    assert named.stays == own.stays > 40


def test_a_subset_made_in_pandas_is_scored_only_on_the_patients_held_out(site, model):
    stays = site.stays().query("age > 50")
    older = pi.convert("table", {"stays": stays, "events": site.events(stays["stay_id"])})
    whole, again = pi.evaluate(model, site), pi.evaluate(model, older)
    assert whole.held_out
    assert 0 < again.stays < whole.stays


def test_a_subset_keeps_its_origin_and_so_is_shown_to_be_held_out(site, model):
    older = site.subset(site.stays().query("age > 50")["stay_id"])
    result = pi.evaluate(model, older)
    assert result.held_out
    assert 0 < result.stays < pi.evaluate(model, site).stays


def test_a_new_export_with_other_ids_is_not_said_to_be_held_out(site, model):
    stays, events = site.stays(), site.events()
    stays["patient_id"] = "new-" + stays["patient_id"]
    result = pi.evaluate(model, pi.convert("table", {"stays": stays, "events": events}))
    assert result.held_out is None
    assert any("kept their ids" in warning for warning in result.warnings)


def test_an_experiment_never_returns_old_results_for_corrected_data(site, tmp_path):
    stays, events = site.stays(), site.events()

    def run():
        data = pi.convert("table", {"stays": stays, "events": events})
        options = {"values": "24", "seeds": 1, "settings": QUICK, **TINY}
        return pi.experiment("windows", data, tmp_path, **options)

    run()
    events.loc[events["event"] == "hr", "value"] += 1
    with pytest.raises(pi.InputError, match="an experiment with other data"):
        run()
