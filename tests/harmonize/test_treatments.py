import pytest

from tests.harmonize.invented import at, convert, hours, notes, reasons, record


def infusion(rate=None, hour=2, **fields):
    return record("norepi", hour, rate, "mcg/kg/min", **fields)


def only_event(row):
    [event] = next(convert([row]).shards()).to_pylist()
    return event


@pytest.mark.parametrize(
    ("row", "value"),
    [
        (infusion(status="stopped"), 0),
        (infusion(status="on-hold"), 0),
        (infusion(status="on-hold", end_time=at(5)), 0),
        (infusion(0.2, status="Held"), 0),
        (infusion(text="Not given"), 0),
        (infusion(0.2, status="on-hold", end_time=at(5)), 0.2),
        (infusion(0.2, status="Stopped", end_time=at(5)), 0.2),
        (record("vent", 2, status="Paused", end_time=at(5)), None),
        (infusion(status="completed"), None),
    ],
)
def test_what_was_held_or_stopped_counts_only_if_it_ran(row, value):
    assert only_event(row)["value"] == value


@pytest.mark.parametrize(
    ("status", "reason"),
    [("Rewritten", "entered in error"), ("not-done", "not done"), ("planned", "not yet done")],
)
def test_what_never_happened_is_dropped_and_counted(status, reason):
    assert reasons(convert([infusion(0.2, status=status)])) == {reason: 1}


@pytest.mark.parametrize(
    ("mode", "value", "text"),
    [
        (None, None, None),
        ("SIMV/PSV", None, "SIMV/PSV"),
        ("CPAP/PSV", None, "CPAP/PSV"),
        ("NIV-PC", None, "noninvasive"),
        ("Full face mask", None, "noninvasive"),
        ("Stand-by", 0, "Stand-by"),
    ],
)
def test_a_stated_mode_is_invasive_only_if_it_is_an_invasive_one(mode, value, text):
    event = only_event(record("vent", 2, text=mode))
    assert (event["value"], event["text"]) == (value, text)


def test_a_mode_that_nobody_knows_is_dropped_and_counted():
    assert reasons(convert([record("vent", 2, text="Q7")])) == {"ventilator mode not recognised": 1}


def test_an_infusion_that_still_runs_is_kept_however_early_it_began():
    rows = [infusion(0.1, -90, status="in-progress"), infusion(0.2, -80, end_time=at(3))]
    dataset = convert([*rows, infusion(0.3, -70), infusion(0.4, -60, end_time=at(-50))])
    assert (hours(dataset.events()), dataset.events()["value"].tolist()) == ([-24] * 2, [0.1, 0.2])


def test_an_amount_that_contradicts_its_rate_is_withheld():
    # 0.2 mcg/kg/min at 50 kg for 3 hours is 1.8 mg.
    given = {"end_time": at(5), "weight": 50, "amount_unit": "mg"}
    dataset = convert([infusion(0.2, amount=amount, **given) for amount in (1.8, 1800, 0.0018)])
    assert dataset.events()["amount"].dropna().tolist() == [1.8]
    assert dataset.events()["value"].tolist() == [0.2] * 3
    assert notes(dataset) == {"amount withheld: it is negative, or contradicts the rate": 2}
