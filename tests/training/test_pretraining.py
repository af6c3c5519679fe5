from dataclasses import replace

import numpy as np
import pyarrow.compute as pc
import pytest
import torch

from pulse_interop.model.blocks.pretraining import Forecasting
from pulse_interop.model.blocks.statistics import OF_VALUES, STATISTICS
from pulse_interop.model.events.pretraining import MaskedEvents
from pulse_interop.model.inference import predict
from pulse_interop.model.randomness import KeyedRandom
from pulse_interop.training.pretraining import pretrain
from tests.training.ward import SERIES, part, small, ward

WARD = ward(100)
CPU = torch.device("cpu")


def batch_of(objective, model, dataset, plan):
    stays = model.tokenizer.encode([(dataset, dataset.stay_table)], np.inf)
    return (
        objective(model.network, model.tokenizer, plan).prepare(stays, KeyedRandom(1), CPU).tensors
    )


@pytest.fixture(scope="module")
def paper():
    rates = {"pretrain__learning_rate": 1e-2, "pretrain__head_learning_rate": 1e-2}
    return pretrain([part(WARD)], small("paper", pretrain__epochs=3, **rates))


@pytest.fixture(scope="module")
def default():
    return pretrain([part(WARD)], small(pretrain__epochs=3))


def test_both_objectives_learn_and_give_no_risks(paper, default):
    for model in (paper, default):
        assert model.log[-1]["validation_loss"] < model.log[0]["validation_loss"]
        assert predict(model, WARD, 24).risks.column_names == ["stay_id"]
    assert paper.log[-1]["precision_chart"] > paper.log[-1]["precision_procedure"] >= 0


def test_each_event_type_is_masked_at_its_own_ratio(paper):
    plan = replace(small().pretrain, mask_input=1, mask_procedure=0, mask_value=0.5)
    given = batch_of(MaskedEvents, paper, WARD, plan)
    names = np.array(paper.tokenizer.vocabulary.names)[given["variable"]]
    events, values = given["masked_event"].numpy(), given["masked_value"].numpy()
    assert events[names == "norepi_rate"].all()
    assert not events[names == "mech_vent"].any()
    assert events[names == "hr"].mean() == pytest.approx(0.3, abs=0.05)
    assert set(names[values]) == {"hr"}
    assert values[~events & (names == "hr")].mean() == pytest.approx(0.5, abs=0.06)
    assert not (events & values).any()


@pytest.mark.parametrize("block_hours", [0, 12])
def test_a_hidden_variable_shows_its_values_in_none_of_its_tokens(block_hours):
    settings = small(tokens__block_hours=block_hours, tokens__summaries=3)
    model = pretrain([part(WARD)], settings)
    whole, given = (
        batch_of(Forecasting, model, WARD, replace(settings.pretrain, hidden_share=share))
        for share in (0, 0.5)
    )

    def by_row(batch):
        summary_rows = batch["leading_rows"].view(100, -1)[:, 3:].flatten()
        table = torch.full((len(batch["order"]), len(STATISTICS)), torch.nan)
        table[summary_rows] = batch["summaries"].flatten(0, 1)
        table[batch["event_rows"]] = batch["statistics"]
        series = torch.full((len(table),), -1)
        series[summary_rows] = (torch.arange(100)[:, None] * 10 + torch.arange(3)).flatten()
        series[batch["event_rows"]] = batch["stay"] * 10 + batch["variable"]
        return table, series

    (before, series), (after, _), rows = by_row(whole), by_row(given), given["hidden_rows"]
    assert len(rows) / before[:, 0].isfinite().sum() == pytest.approx(0.5, abs=0.1)
    assert given["hidden_answers"].equal(before[rows, STATISTICS.index("recent")])
    hidden = torch.isin(series, series[rows])
    assert after[hidden][:, OF_VALUES].isnan().all()
    np.testing.assert_array_equal(after[~hidden], before[~hidden])
    np.testing.assert_array_equal(after[:, ~OF_VALUES], before[:, ~OF_VALUES])


def test_what_is_forecast_is_not_in_the_input(default):
    plan = replace(small().pretrain, earliest_hour=24, latest_hour=24)
    events = WARD.event_shards[0]
    later = pc.if_else(pc.greater(events["offset"], 1), 0.0, events["value"])
    changed = replace(WARD, event_shards=[events.set_column(2, "value", later)])
    ours, theirs = (batch_of(Forecasting, default, data, plan) for data in (WARD, changed))
    different = [
        name for name in ours if not ours[name].nan_to_num().equal(theirs[name].nan_to_num())
    ]
    assert different == ["future"]


def test_test_stays_leave_no_trace():
    site = ward(40)
    tested = part(site).stay_ids("test")
    events = site.event_shards[0].filter(~pc.field("stay_id").isin(tested))
    without = replace(site, event_shards=[events])
    ours, theirs = (pretrain([part(data)], small()) for data in (site, without))
    assert (ours.version, ours.tokenizer) == (theirs.version, theirs.tokenizer)


def test_long_stays_are_segmented_and_kept_to_training():
    site = ward(40)
    log = pretrain([part(site)], small("paper", tokens__max_events=8)).log[0]
    seen = ~pc.field("stay_id").isin(part(site).stay_ids("test"))
    # Trimming takes up to 2%, and a little more from so few values.
    assert log["events"] == pytest.approx(site.event_shards[0].filter(seen).num_rows, rel=0.04)
    assert log["validation_loss"] is None


def test_several_datasets_share_one_vocabulary():
    other = ward(30, 1, {"hr": SERIES["hr"], "site/pump": ("input", "mL", 9, 50, 0, 5)}, "other")
    model = pretrain([part(ward(30)), part(other)], small())
    assert set(model.tokenizer.variables) == {*SERIES, "site/pump"}
    assert [stage.source for stage in model.history] == ["ward", "other"]
