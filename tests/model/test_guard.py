from dataclasses import replace
from unittest.mock import Mock

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest

from pulse_interop import Model
from pulse_interop.model.guard import off_scale, sampled_stays
from pulse_interop.model.inference import predict
from pulse_interop.model.trained import load_trained
from pulse_interop.schemas.parquet import read_parquet
from tests.training.ward import SERIES, deaths, part, small, tune, ward


@pytest.fixture(scope="module")
def model():
    return load_trained("pulse-open")


def scaled(dataset, name, factor):
    shards = []
    for shard in dataset.shards():
        value = pc.if_else(
            pc.equal(shard["event"], name), pc.multiply(shard["value"], factor), shard["value"]
        )
        shards.append(shard.set_column(2, "value", value))
    return replace(dataset, event_shards=shards)


@pytest.mark.parametrize(("name", "factor"), [("crea", 88.4), ("hr", 1 / 60), ("lact", 9.0)])
def test_a_variable_on_another_scale_is_withheld_with_a_warning(model, name, factor, caplog):
    found = predict(model, scaled(ward(20), name, factor), 24)
    without = ward(20)
    without = replace(
        without, event_shards=[without.event_shards[0].filter(pc.field("event") != name)]
    )
    assert found.withheld == (name,)
    assert f"{name} is withheld" in caplog.text
    np.testing.assert_allclose(found.logits, predict(model, without, 24).logits, atol=1e-5)


def in_shards(dataset, size):
    [events], ids = dataset.event_shards, dataset.stay_table["stay_id"].combine_chunks()
    some = (ids[first : first + size] for first in range(0, len(ids), size))
    return replace(dataset, event_shards=[events.filter(pc.field("stay_id").isin(i)) for i in some])


@pytest.mark.parametrize(("wrong", "withheld"), [(range(60), ("crea",)), (range(15), ())])
def test_every_shard_is_answered_by_the_verdict_on_all_of_them(model, wrong, withheld, caplog):
    """The first shard is too small to judge, and the first three may mislead."""
    right, scaled_up = in_shards(ward(60), 1), in_shards(scaled(ward(60), "crea", 88.4), 1)
    each = [(scaled_up if stay in wrong else right).event_shards[stay] for stay in range(60)]
    whole = replace(right, event_shards=[pa.concat_tables(each)])
    found = predict(model, in_shards(whole, 5), 24)
    assert found.withheld == withheld
    assert caplog.text.count("crea is withheld") == len(withheld)
    np.testing.assert_allclose(found.logits, predict(model, whole, 24).logits, atol=1e-5)


def test_the_guard_judges_the_stays_that_were_not_asked_for_too(model):
    site = in_shards(scaled(ward(20), "crea", 88.4), 5)
    one = predict(model, site, 24, site.stay_table["stay_id"].to_pylist()[:1])
    np.testing.assert_allclose(one.logits, predict(model, site, 24).logits[:1], atol=1e-5)


def test_predicting_reads_each_file_once(model, tmp_path, monkeypatch):
    site = in_shards(ward(20), 5)
    stored = site.subset(site.stay_table["stay_id"].to_pylist(), tmp_path / "site")
    read = Mock(wraps=read_parquet)
    monkeypatch.setattr("pulse_interop.schemas.dataset.read_parquet", read)
    Model(model).predict(stored, hours=24)
    assert [call.args[0] for call in read.call_args_list] == list(stored.event_shards)


def test_one_very_sick_patient_keeps_every_value(model):
    sick = ward(30, series=SERIES | {"lact": ("lab", "mmol/L", 1, 25, 0, 1)})
    stays = sick.stay_table.set_column(1, "patient_id", [["the same"] * 30])
    assert predict(model, replace(sick, stay_table=stays), 24).withheld == ()


def test_a_model_tuned_beside_a_wrong_unit_never_reads_it():
    site = ward(40)
    start = tune(part(site), deaths(site), 24, small())
    tuned = tune(part(scaled(site, "crea", 88.4)), deaths(site), 24, small(start=start), start)
    assert set(start.tokenizer.variables) - set(tuned.tokenizer.variables) == {"crea"}


@pytest.mark.parametrize("source", ["eicu", "mimic-iv", "omop"])
def test_the_untouched_demos_raise_no_alarm(model, demo, source):
    stays = demo(source).stay_table
    encoded = model.tokenizer.encode([(demo(source), stays.take(sampled_stays(stays)))], 48)
    assert [off_scale(model.tokenizer, encoded, hours) for hours in (12, 24, 48)] == [()] * 3
