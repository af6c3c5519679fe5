from statistics import NormalDist

import numpy as np
import pytest

from pulse_interop.model.architectures import ARCHITECTURES
from pulse_interop.model.blocks.statistics import PERIODS, STATISTICS
from pulse_interop.model.settings import TokenSettings
from pulse_interop.model.vocabulary import KnownVariable, Vocabulary
from tests.tasks.worked import dataset, event, stay

ONE_TO_1000 = np.arange(1.0, 1001)
VOCABULARY = Vocabulary(
    (
        KnownVariable("hr", "chart", None),
        KnownVariable("urine", "output", "mL"),
        KnownVariable("norepi_rate", "input", None),
        KnownVariable("mech_vent", "procedure", None),
    ),
    units=("mg",),
).measured(dict.fromkeys(range(3), ONE_TO_1000))


def known(*events, hours=24, **settings):
    chosen = TokenSettings(**{"form": "blocks"} | settings)
    kind = ARCHITECTURES[chosen.form].tokenizer
    tokenizer = kind(chosen, VOCABULARY, summaries=2 * ("form" not in settings))
    data = dataset(stay(*events))
    stays, now = tokenizer.encode([(data, data.stay_table)], 48), np.array([float(hours)])
    return tokenizer, tokenizer.known(stays.gathered(), now), stays, now


def readings(*events, **settings):
    tokenizer, cut, _, _ = known(*events, **settings)
    found = tokenizer.readings(cut)
    return list(zip(found.hour.tolist(), found.value.tolist(), strict=True))


def tokens(*events, **settings):
    tokenizer, *arguments = known(*events, **settings)
    return tokenizer.tokens(*arguments).arrays


def test_an_hour_of_values_becomes_its_median():
    dense = [event("hr", 1 + minute / 60, value) for minute, value in ((5, 80), (9, 300), (60, 90))]
    assert readings(*dense, event("hr", 2.5, 70), event("hr", 2.6, 60), event("hr", 2.7)) == [
        (2, 90),
        (3, 65),
    ]


def test_an_unfinished_hour_does_not_look_ahead():
    events = event("hr", 5.1, 80), event("hr", 5.2, 200, known=6), event("hr", 5.9, 200)
    assert readings(*events, hours=5.5) == [(6, 80)]


def test_a_volume_is_the_same_flow_however_often_it_is_charted():
    hourly = [event("urine", hour, 50, unit="mL") for hour in range(1, 9)]
    by_shift = [event("urine", 4, volume, unit="mL") for volume in (120, 80)]
    assert {flow for _, flow in readings(*hourly)} == {50}
    assert readings(*by_shift, event("urine", 8, 200, unit="mL")) == [(4, 50), (8, 50)]


def test_steady_vitals_give_the_same_tokens_every_five_minutes_as_every_hour():
    dense = tokens(*(event("hr", step / 12, 80 + -(-step // 12)) for step in range(1, 289)))
    hourly = tokens(*(event("hr", hour, 80 + hour) for hour in range(1, 25)))
    np.testing.assert_equal(dense, hourly)


def test_a_summary_holds_the_statistics_of_normal_scores():
    low, high = NormalDist().inv_cdf(0.1), NormalDist().inv_cdf(0.8)
    summary = tokens(event("hr", 6, 800), event("hr", 14, 100), hours=20)["summaries"][0]
    assert dict(zip(STATISTICS, summary[0], strict=True)) == pytest.approx(
        {"mean": (low + high) / 2, "minimum": low, "maximum": high, "first": high, "last": low}
        | {"recent": (low + high / np.e) / (1 + 1 / np.e), "change": low - high}
        | {"deviation": 2 * (high - low) - 2.9, "last_period": low, "second_last_period": high}
        | {"third_last_period": np.nan, "earlier_periods": np.nan}
        # 7 is the middle of the logarithmic scale from 1 to 49.
        | {"hours_since_last": 0, "hour_of_first": 0}
        | {"count": -1.861497, "count_in_last_period": -1.332619},
        abs=1e-5,
        nan_ok=True,
    )
    assert np.isnan(summary[1]).all()


def test_the_periods_count_back_from_the_hour_of_prediction():
    score = NormalDist().inv_cdf(0.8)
    for hours, period in ((13, "last_period"), (14, "second_last_period"), (90, "earlier_periods")):
        summary = tokens(event("hr", 2, 800), hours=hours)["summaries"][0, 0]
        found = {name: summary[STATISTICS.index(name)] for name in PERIODS}
        expected = dict.fromkeys(PERIODS, np.nan) | {period: score}
        assert found == pytest.approx(expected, nan_ok=True)


def test_without_time_a_summary_does_not_tell_when():
    early, late = (tokens(event("hr", hour, 80), without=("time",)) for hour in (1, 23))
    np.testing.assert_equal(early, late)


@pytest.mark.parametrize(("block_hours", "variables"), [(0, [3, 2]), (12, [0, 2, 3, 0, 2])])
def test_a_variable_with_a_summary_has_more_tokens_only_with_block_hours(block_hours, variables):
    events = [event(name, hour, 80) for name in ("hr", "norepi_rate") for hour in (1, 20)]
    found = tokens(*events, event("mech_vent", 5), block_hours=block_hours)
    assert found["variable"].tolist() == variables


def test_tied_training_values_score_at_their_middle_rank():
    vocabulary = Vocabulary((KnownVariable("tgcs", "chart", None),))
    gcs = vocabulary.measured({0: np.repeat([3.0, 9, 15], [20, 60, 20])}).variables[0]
    assert gcs.scores(np.array([9.0])) == pytest.approx(0, abs=0.02)


def test_a_treatment_marked_0_did_not_happen_but_a_rate_of_0_is_read():
    marks = event("mech_vent", 1, 0), event("mech_vent", 2, 1), event("mech_vent", 3)
    assert [hour for hour, _ in readings(event("norepi_rate", 9, 0), *marks)] == [9, 2, 3]


def test_a_value_in_another_unit_is_not_scored():
    assert np.isnan(readings(event("urine", 1, 2, unit="L"))[0][1])


def test_the_paper_trims_both_tails_of_a_measurement_and_the_top_of_a_drug():
    events = [
        event(name, 1, value) for name in ("hr", "norepi_rate") for value in (9, 10, 990, 991)
    ]
    assert tokens(*events, form="events")["value"].tolist() == [10, 990, 9, 10, 990]


def test_the_paper_leaves_out_events_before_admission_and_shares_positions():
    events = [event("hr", hour, 80) for hour in (-1, 0, 2, 2, 3)]
    assert tokens(*events, form="events")["position"].tolist() == [0, 1, 1, 2]


def test_a_drug_has_its_dose_only_once_it_has_ended():
    infusion = event("norepi_rate", 1, 5, until=10, amount=40, amount_unit="mg")
    assert tokens(infusion, form="events", hours=9)["value"].tolist() == [5]
    ended = tokens(infusion, form="events", hours=10)
    assert (ended["value"].tolist(), ended["unit"].tolist()) == ([40], [1])


@pytest.mark.parametrize(("rule", "values"), [("first", [11, 12]), ("last", [13, 14])])
def test_a_long_stay_keeps_its_first_or_last_events(rule, values):
    events = [event("hr", hour, 10 + hour) for hour in range(1, 5)]
    found = tokens(*events, form="events", max_events=2, long_stays=rule)
    assert (found["value"].tolist(), found["position"].tolist()) == (values, [0, 1])


@pytest.mark.parametrize(("form", "limit"), [("events", 8), ("blocks", 2)])
def test_only_a_stay_within_the_limit_fits(form, limit):
    events = [event("hr", hour, 80) for hour in range(3, 25, 3)]
    for allowed, fits in ((limit, True), (limit - 1, False)):
        tokenizer, cut, _, _ = known(
            *events, form=form, block_hours=12, max_events=allowed, long_stays="fit"
        )
        assert tokenizer.fits(cut, 1).tolist() == [fits]


def test_segments_cover_a_long_stay_once():
    _, _, stays, _ = known(*(event("hr", hour, hour) for hour in range(1, 8)))
    events = stays.segmented(3).gathered()
    assert events["value"].to_pylist() == [1, 2, 3, 4, 5, 6, 7]
    assert events["stay_id"].to_pylist() == [0, 0, 0, 1, 1, 1, 2]


def test_a_name_needs_several_patients_not_several_stays():
    shared = [stay(event("site/a", 1, 1), event("hr", 1, 80)) for _ in range(3)]
    private = [stay(event("site/Mr Smith's pump", 1, 1), patient_id="one") for _ in range(5)]
    data = dataset(*shared, *private)
    stays = [(data, data.stay_table)]
    assert Vocabulary().extended(stays, TokenSettings(min_patients=3)).names == ["hr", "site/a"]
    limited = TokenSettings(min_patients=3, variables="limited")
    assert Vocabulary().extended(stays, limited).names == ["hr"]


def test_only_the_commonest_new_names_are_added(monkeypatch):
    monkeypatch.setattr("pulse_interop.model.vocabulary.MOST_NEW_NAMES", 2)
    orders = ["rare", "usual", "usual", "usual", "fairly usual", "fairly usual"]
    data = dataset(*(stay(event("hr", 1, 80, order_name=name)) for name in orders))
    found = Vocabulary(order_names=("known",)).extended(
        [(data, data.stay_table)], TokenSettings(min_patients=1), ["order_name"]
    )
    assert found.order_names == ("known", "usual", "fairly usual")
