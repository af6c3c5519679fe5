"""The tasks for early warning, on stays worked out by hand."""

import pytest

from pulse_interop.tasks.derived import pao2_at_saturation
from tests.tasks.worked import SECOND, dataset, event, hourly, label, runs, stay

PRESSURES = [event("map", hour, 80) for hour in range(201)]
# SOFA rises from 0 to 2 at hour 100.
FALLING_PLATELETS = event("plt", 100, 90)


def onset(task, *events, **fields):
    """Return the first hour that is in the state, or None if it never begins."""
    labels = hourly(task, stay(*events, **{"los": 200} | fields))
    return next((hour for hour, label in runs(labels[:-1]).items() if label is None), None)


def urine(millilitres, hours):
    return [event("urine", hour, millilitres) for hour in hours]


def test_an_onset_is_positive_in_the_window_before_it_and_null_until_recovery():
    creatinine = [event("crea", hour, value) for hour, value in [(2, 1), (30, 1.3), (40, 1)]]
    assert runs(hourly("aki_24h", stay(*creatinine))) == {1: 0, 6: 1, 30: None, 88: 0, 120: None}


def test_a_window_past_the_end_of_a_record_is_null_for_positives_too():
    cut_short = stay(event("crea", 2, 1), event("crea", 40, 2), los=None, observed_until=48)
    assert runs(hourly("aki_24h", cut_short)) == {1: 0, 16: 1, 25: None}


@pytest.mark.parametrize(
    ("baseline", "hour", "value", "injured"),
    [
        (1.0, 50, 1.3, True),
        (1.0, 50, 1.29, False),
        (1.0, 51, 1.49, False),
        (1.0, 170, 1.5, True),
        (1.0, 171, 1.5, False),
        (0.4, 3, 0.6, True),
        (2.0, 3, 1.0, False),
    ],
)
def test_aki_by_creatinine(baseline, hour, value, injured):
    found = onset("aki_24h", event("crea", 2, baseline), event("crea", hour, value))
    assert found == (hour if injured else None)


def test_aki_by_urine_needs_six_hours_and_a_weight():
    weight = event("weight", 60, 80)
    assert onset("aki_24h", weight, *urine(39, range(1, 30))) == 7
    assert onset("aki_24h", weight, *urine(40, range(1, 30))) is None
    assert onset("aki_24h", *urine(0, range(1, 30))) is None
    # Seven volumes reach back 7 hours. Two of 100 mL and five of 10 are under 7 times 40.
    assert onset("aki_24h", weight, *urine(100, range(1, 21)), *urine(10, range(21, 40))) == 25


def test_urine_that_is_charted_once_a_shift_is_spread_over_the_shift():
    weight = event("weight", 0, 80)
    assert onset("aki_24h", weight, *urine(320, range(8, 60, 8))) is None
    assert onset("aki_24h", weight, *urine(319, range(8, 60, 8))) == 16
    assert onset("aki_24h", weight, *urine(300, (8, 40, 72))) is None


@pytest.mark.parametrize(
    ("antibiotic", "culture", "septic"),
    [
        (100, 124, True),
        (100, 125, False),
        (172, 100, True),
        (173, 100, False),
        (76, 80, True),
        (75, 80, False),
        (150, 148, True),
        (150, 149, False),
    ],
)
def test_sepsis_is_a_rise_in_sofa_near_an_antibiotic_with_a_culture(antibiotic, culture, septic):
    suspicion = event("abx", antibiotic, kind="order"), event("culture", culture)
    assert onset("sepsis_6h", FALLING_PLATELETS, *suspicion) == (100 if septic else None)


def test_sepsis_needs_a_rise_and_happens_once():
    suspicion = event("abx", 100), event("culture", 100)
    chronic = [event("plt", hour, 90) for hour in range(0, 200, 12)]
    assert onset("sepsis_6h", *chronic, *suspicion) is None
    assert onset("sepsis_6h", *chronic, event("map", 101, 60), *suspicion) is None
    assert onset("sepsis_6h", *chronic, event("bili", 101, 2), *suspicion) == 101
    septic = stay(FALLING_PLATELETS, *suspicion, los=400)
    assert runs(hourly("sepsis_6h", septic)) == {1: 0, 94: 1, 100: None}


def test_each_hospital_gets_the_first_rule_for_sepsis_that_it_can_use():
    def treated(site, hours, *others, los=200, **fields):
        doses = (event("abx", hour) for hour in hours)
        return stay(FALLING_PLATELETS, PRESSURES[0], *doses, *others, site=site, los=los, **fields)

    three_days = range(100, 173, 24)
    stays = dataset(
        treated("no cultures", three_days),
        treated("no cultures", (100, 124, 148, 171)),
        treated("no cultures", (100, 125, 149, 173)),
        treated("no cultures", (100, 110), los=130, death_offset=130),
        treated("cultures", three_days),
        treated("cultures", (100,), event("culture", 99)),
        treated("own labels", three_days, event("culture", 99)),
        treated("own labels", (), event("sepsis_onset", 101)),
        treated("no antibiotics", ()),
    )
    labels = label(stays, "sepsis_6h", 97, cohort="all").table["sepsis_6h"]
    assert labels.to_pylist() == [1, 0, 0, 1, 0, 1, 0, 1, None]


def test_sepsis_is_unknown_while_later_records_could_still_confirm_it():
    still_here = stay(*PRESSURES, los=None, observed_until=200)
    assert runs(hourly("sepsis_6h", still_here)) == {1: 0, 200 - 6 - 48 - 72 + 1: None}


def test_circulatory_failure_takes_80_minutes_of_two_hours():
    def low(*spans):
        readings = [(start, 60) for start, _ in spans] + [(stop, 80) for _, stop in spans]
        return [event("map", 50 + minutes / 60, value) for minutes, value in readings]

    def found(*events, lactate=2.1):
        others = [one for hour, one in enumerate(PRESSURES) if not 50 <= hour <= 52]
        return onset("circulatory_failure_12h", event("lact", 40, lactate), *others, *events)

    assert found(*low((0, 40), (80, 120))) == 52
    assert found(*low((0, 40), (81, 120))) is None
    assert found(*low((0, 120)), lactate=2) is None
    assert found(event("dobu_rate", 45, 5, until=48)) == 47
    assert found(event("norepi_rate", 45), event("norepi_rate", 63, until=70)) is None


def test_respiratory_failure_estimates_pao2_where_none_is_recent():
    def found(saturation, *events):
        saturations = [event("o2sat", hour, 99 if hour < 50 else saturation) for hour in range(201)]
        return onset("respiratory_failure_12h", *saturations, *events)

    oxygen = [event("fio2", hour, 40) for hour in range(50, 200, 4)]
    gases = [event("po2", hour - SECOND, 150) for hour in range(50, 201)]
    assert found(95) is None
    assert found(90) == 52
    assert found(95, *oxygen) == 52
    assert found(95, *oxygen, *gases) is None


def test_the_estimate_inverts_severinghauss_curve():
    for pao2 in (27, 60, 100):
        saturation = 100 / (23_400 / (pao2**3 + 150 * pao2) + 1)
        assert pao2_at_saturation(saturation) == pytest.approx(pao2)


def test_a_users_own_onset_may_use_a_fall_and_a_score(task_file):
    fall = """[tasks.own]
        type = "onset"
        window = 4
        when = { variable = "plt", fall_in = 24, percent = true, at_least = 50, holds = 2 }"""
    platelets = stay(event("plt", 1, 300), event("plt", 10, 200), event("plt", 20, 150), los=30)
    assert runs(hourly(task_file(fall), platelets)) == {1: 0, 16: 1, 20: None, 23: 0, 30: None}

    score = """[scores.qsofa]
        window = 3
        parts.breathing = [{ variable = "resp", at_least = 22 }]
        parts.pressure = [{ variable = "sbp", at_most = 100 }]
        [tasks.own]
        type = "onset"
        window = 1
        when = { variable = "qsofa", at_least = 2 }"""
    both = stay(event("resp", 10, 25), event("sbp", 12, 90), event("resp", 15, 25), los=30)
    assert runs(hourly(task_file(score), both)) == {1: 0, 11: 1, 12: None, 13: 0, 30: None}


def test_a_task_of_events_may_ask_for_a_duration(task_file):
    sustained = task_file("""[tasks.own]
        gap = 0
        window = 2
        when = { variable = "hr", above = 120, duration.minutes = 30 }""")
    rates = {5: 130, 5.4: 80, 10.6: 130, 11.2: 80}
    racing = stay(*(event("hr", hour, rate) for hour, rate in rates.items()), los=20)
    assert runs(hourly(sustained, racing)) == {1: 0, 10: 1, 12: 0, 20: None}
