import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import precision_score, recall_score

from pulse_interop.evaluation.metrics import Scored
from pulse_interop.evaluation.thresholds import operating_points, raised


def hourly(*stays):
    """Each stay is its labels and its flags, a character an hour. A space is an unscored hour."""
    rows = [
        (int(label), 0.9 if flag == "x" else 0.1, stay, hour)
        for stay, (labels, flags) in enumerate(stays)
        for hour, (label, flag) in enumerate(zip(labels, flags, strict=True), start=1)
        if label != " "
    ]
    truth, risks, stay, hours = map(np.array, zip(*rows, strict=True))
    return Scored(truth[:, None].astype(float), risks[:, None], stay, stay, hours.astype(float))


def test_sensitivity_specificity_and_predictive_values_equal_scikit_learns():
    generator, stays = np.random.default_rng(0), np.arange(300)
    risks = generator.integers(10, size=300) / 10
    truth, flagged = (generator.random(300) < risks).astype(float), risks >= 0.3
    [point] = operating_points(Scored(truth[:, None], risks[:, None], stays, stays, stays), [0.3])
    assert point.scores.values == pytest.approx(
        {
            "flagged": flagged.mean(),
            "sensitivity": recall_score(truth, flagged),
            "specificity": recall_score(truth, flagged, pos_label=0),
            "positive_predictive_value": precision_score(truth, flagged),
            "negative_predictive_value": precision_score(truth, flagged, pos_label=0),
        }
    )
    assert point.alarms is None


def test_the_alarms_of_a_worked_example():
    scored = hourly(
        # Alarms at hours 1 (false) and 4, which is 3 hours before the event at 7.
        ("001111  ", "xxxxxx.."),
        # Two events, at 4 and 10. The first is missed, and the second caught at hour 9.
        ("111  0111", "........x"),
        # The false alarm at hour 2 silences the only flags that would have caught the event.
        ("0011", ".xxx"),
        ("0000000", "......."),
    )
    onsets = np.select(
        [scored.stays == 0, (scored.stays == 1) & (scored.hours < 4), scored.stays == 1],
        [7, 4, 10],
        5,
    )
    [point] = operating_points(scored, [0.5], silence=3, onsets=onsets.astype(float))
    assert point.alarms.values == {
        "events": 4,
        "events_caught": 2 / 4,
        "median_lead_hours": (3 + 1) / 2,
        "alarms_per_patient_day": 4 / (24 / 24),
        "alarms_right": 2 / 4,
    }


def test_an_alarm_after_the_onset_catches_nothing_and_no_onset_gives_no_lead_time():
    scored = hourly(("1111", "...x"))
    [late] = operating_points(scored, [0.5], silence=6, onsets=np.full(4, 2.5))
    assert (late.alarms.values["events_caught"], late.alarms.values["alarms_right"]) == (0, 1)
    [untimed] = operating_points(scored, [0.5], silence=6)
    assert untimed.alarms.values["events_caught"] == 1
    assert untimed.alarms.values["median_lead_hours"] is None


@given(st.lists(st.text("x.", min_size=1, max_size=12), min_size=1, max_size=4), st.integers(0, 5))
def test_silencing_equals_a_walk_through_the_hours(stays, silence):
    expected = []
    for flags in stays:
        last = -np.inf
        for hour, flag in enumerate(flags):
            expected.append(flag == "x" and hour - last >= silence)
            last = hour if expected[-1] else last
    scored = hourly(*(("0" * len(flags), flags) for flags in stays))
    assert raised(scored, scored.risks[:, 0] > 0.5, silence).tolist() == expected
