from datetime import datetime, timedelta

import pytest

from tests.tasks.worked import SECOND, dataset, event, label, labels_of, stay

NORMAL_PRESSURE = event("map", 40, 80)


@pytest.mark.parametrize(
    ("task", "name", "value", "length", "positive"),
    [
        ("transfusion_12h", "tx_rbc", None, 12, 1),
        ("vasopressor_12h", "norepi_rate", 0.1, 12, 1),
        ("ventilation_12h", "mech_vent", None, 12, 1),
        ("shock_8h", "norepi_rate", 0.1, 8, 1),
        ("sofa_cns", "tgcs", 3, 24, 3),
        ("sofa_cardiovascular", "map", 60, 24, 1),
        ("sofa_respiratory", "po2", 70, 24, 2),
        ("sofa_coagulation", "plt", 10, 24, 3),
        ("sofa_liver", "bili", 20, 24, 3),
        ("sofa_renal", "crea", 6, 24, 3),
    ],
)
def test_a_window_opens_just_after_the_gap_and_includes_its_end(
    task, name, value, length, positive
):
    def at(hour):
        background = [NORMAL_PRESSURE, event("tgcs", 40, 15), event("resp", 40, 20)]
        background.append(event("fio2", hour, 50))
        return stay(event(name, hour, value), *background)

    edges = [36, 36 + SECOND, 36 + length, 36 + length + SECOND]
    assert labels_of(task, *map(at, edges)) == [0, positive, positive, 0]


@pytest.mark.parametrize(("hours", "gap"), [(12, 12), (48, 12), (24, 0), (24.1, 0.2)])
def test_windows_move_with_the_prediction_and_the_gap(hours, gap):
    start = hours + gap
    edges = [start, start + SECOND, start + 12, start + 12 + SECOND]
    stays = [stay(event("tx_rbc", hour)) for hour in edges]
    assert labels_of("transfusion_12h", *stays, hours=hours, gap=gap) == [0, 1, 1, 0]


@pytest.mark.parametrize("product", ["tx_rbc", "tx_ffp", "tx_plt", "tx_cryo"])
def test_every_blood_product_is_a_transfusion(product):
    assert labels_of("transfusion_12h", stay(event(product, 40))) == [1]


def test_inotropes_are_not_vasopressors():
    drugs = ["norepi", "epi", "dopa", "phn", "adh", "dobu", "milrin"]
    stays = [stay(event(f"{drug}_rate", 40, 1)) for drug in drugs]
    assert labels_of("vasopressor_12h", *stays) == [1, 1, 1, 1, 1, 0, 0]


def test_an_infusion_counts_while_it_runs_at_any_rate_but_zero():
    assert labels_of(
        "vasopressor_12h",
        stay(event("norepi_rate", -20, 0.1, until=100)),
        stay(event("norepi_rate", 10, 0.1, until=36)),
        stay(event("norepi_rate", 10, 0.1, until=36 + SECOND)),
        stay(event("norepi_rate", 40, None)),
        stay(event("norepi_rate", 40, 0)),
    ) == [1, 0, 1, 1, 0]


def test_a_charted_rate_holds_until_the_next_one_within_4_hours():
    def charted(first, stopped):
        return stay(event("norepi_rate", first, 0.1), event("norepi_rate", stopped, 0))

    stays = [charted(33, 37), charted(33 - SECOND, 37), charted(35, 36)]
    assert labels_of("vasopressor_12h", *stays) == [1, 0, 0]


def test_an_order_is_not_an_administration():
    ordered = stay(event("norepi_rate", 10, until=65, kind="order"))
    assert labels_of("vasopressor_12h", ordered) == [0]
    orders_only = dataset(ordered, kinds=["order"])
    assert label(orders_only, "vasopressor_12h", cohort="all").unavailable == {
        "vasopressor_12h": "the source records no drugs or blood as given"
    }


def test_only_a_new_invasive_ventilation_is_a_start():
    assert labels_of(
        "ventilation_12h",
        stay(event("mech_vent", 40, until=90, text="invasive")),
        stay(event("mech_vent", 40, until=90, text="noninvasive")),
        stay(event("mech_vent", 0, until=90)),
        stay(event("mech_vent", 0, until=38), event("mech_vent", 40, until=90)),
        stay(event("mech_vent", 0, until=38 - SECOND), event("mech_vent", 40, until=90)),
        stay(
            event("mech_vent", 0, until=90), event("mech_vent", 1, until=2), event("mech_vent", 40)
        ),
    ) == [1, 0, 0, 0, 1, 0]


def test_marks_of_ventilation_up_to_30_hours_apart_are_one_episode():
    assert labels_of(
        "ventilation_12h",
        stay(event("mech_vent", 7), event("mech_vent", 37)),
        stay(event("mech_vent", 7 - SECOND), event("mech_vent", 37)),
        stay(event("mech_vent", 20), event("mech_vent", 25, 0), event("mech_vent", 37)),
        stay(event("mech_vent", 40, 0)),
    ) == [0, 1, 1, 0]


def test_shock_is_high_lactate_with_low_pressure_or_else_a_vasopressor():
    assert labels_of(
        "shock_8h",
        stay(event("lact", 37, 2), event("map", 43, 65)),
        stay(event("lact", 37, 1.99), event("map", 43, 65)),
        stay(event("lact", 37, 2), event("map", 43, 65.1)),
        stay(event("map", 43, 50)),
        stay(NORMAL_PRESSURE, event("phn_rate", 40, 1)),
        stay(event("lact", 37, 9)),
    ) == [1, 0, 0, 0, 1, None]


@pytest.mark.parametrize(
    ("task", "name", "classes"),
    [
        ("sofa_cns", "tgcs", {15: 0, 14: 1, 13: 1, 12: 2, 10: 2, 9: 3, 6: 3, 5: 3}),
        ("sofa_cardiovascular", "map", {70: 0, 69.9: 1}),
        ("sofa_coagulation", "plt", {150: 0, 149: 1, 100: 1, 99: 2, 50: 2, 49: 3, 19: 3}),
        ("sofa_liver", "bili", {1.19: 0, 1.2: 1, 1.99: 1, 2: 2, 5.99: 2, 6: 3, 12: 3}),
        ("sofa_renal", "crea", {1.19: 0, 1.2: 1, 1.99: 1, 2: 2, 3.49: 2, 3.5: 3, 5: 3}),
    ],
)
def test_each_sofa_threshold(task, name, classes):
    stays = [stay(event(name, 40, value)) for value in classes]
    assert labels_of(task, *stays) == list(classes.values())


def test_sofa_cardiovascular_by_drug_and_dose():
    classes = {
        ("dobu_rate", 20): 2,
        ("dopa_rate", None): 2,
        ("dopa_rate", 5): 2,
        ("dopa_rate", 5.1): 3,
        ("dopa_rate", 16): 3,
        ("epi_rate", 0.01): 3,
        ("norepi_rate", None): 3,
        ("norepi_rate", 0.2): 3,
        ("norepi_rate", 0): 0,
        ("phn_rate", 2): 0,
    }
    stays = [stay(NORMAL_PRESSURE, event(drug, 40, rate)) for drug, rate in classes]
    assert labels_of("sofa_cardiovascular", *stays) == list(classes.values())


def test_sofa_respiratory_reaches_3_only_under_invasive_ventilation():
    def breathing(ratio, *support):
        return stay(event("fio2", 39, 50), event("po2", 40, ratio / 2), *support)

    ratios = [400, 399, 300, 299, 200, 199, 99]
    ventilated = event("mech_vent", 0, until=40)
    assert labels_of("sofa_respiratory", *map(breathing, ratios)) == [0, 1, 1, 2, 2, 2, 2]
    on_ventilator = [breathing(ratio, ventilated) for ratio in ratios]
    assert labels_of("sofa_respiratory", *on_ventilator) == [0, 1, 1, 2, 2, 3, 3]
    assert labels_of(
        "sofa_respiratory",
        breathing(99, event("mech_vent", 0, until=40 - SECOND)),
        breathing(99, event("mech_vent", 0, until=90, text="noninvasive")),
        breathing(99, event("mech_vent", 38), event("mech_vent", 42)),
    ) == [2, 2, 3]


def test_an_oxygen_ratio_takes_the_latest_fio2_of_the_past_4_hours():
    gas = event("po2", 37, 90), event("resp", 37, 20)
    assert labels_of(
        "sofa_respiratory",
        stay(event("fio2", 33, 50), *gas),
        stay(event("fio2", 33 - SECOND, 50), *gas),
        stay(event("fio2", 34, 100), event("fio2", 35, 21), *gas, event("fio2", 38, 100)),
    ) == [2, 0, 0]


def test_gcs_sums_its_parts_as_charted_and_carries_a_part_for_6_hours():
    def scored(eye, verbal, motor, verbal_at=40):
        return stay(
            event("egcs", 40, eye), event("vgcs", verbal_at, verbal), event("mgcs", 40, motor)
        )

    assert labels_of(
        "sofa_cns",
        scored(4, 5, 6),
        scored(3, 4, 6),
        scored(4, 1, 6),
        scored(4, 1, 6, verbal_at=34),
        scored(4, 1, 6, verbal_at=34 - SECOND),
    ) == [0, 1, 2, 2, 0]


def test_little_urine_counts_only_over_a_whole_day():
    def passing(first, second, los=120):
        return stay(event("urine", 37, first), event("urine", 55, second), los=los)

    stays = [passing(250, 250), passing(250, 249), passing(0, 0), passing(10, 10, los=59)]
    assert labels_of("sofa_renal", *stays) == [0, 3, 3, 0]


def test_sofa_takes_the_worst_final_result():
    worst = stay(event("plt", 40, 200), event("plt", 45, 70), event("plt", 50, 120))
    corrected = stay(event("plt", 40, 7, superseded_offset=70), event("plt", 40, 170, known=70))
    assert labels_of("sofa_coagulation", worst, corrected) == [2, 0]


def test_a_converted_value_stays_on_its_threshold():
    assert labels_of("sofa_liver", stay(event("bili", 40, 1.2 - 1e-15))) == [1]


def test_a_lab_not_ordered_is_normal_but_a_patient_not_charted_is_unknown():
    assert labels_of("sofa_liver", stay()) == [0]
    assert labels_of("sofa_cns", stay()) == [None]
    assert labels_of("sofa_cardiovascular", stay()) == [None]
    assert labels_of("sofa_respiratory", stay(event("po2", 40, 60))) == [None]


def test_a_discharge_may_cut_the_window_short_but_the_end_of_the_record_may_not():
    given = event("tx_rbc", 37)
    assert labels_of(
        "transfusion_12h",
        stay(los=36),
        stay(los=36 + SECOND),
        stay(given, los=38),
        stay(los=40, death_offset=35),
        stay(given, los=None, observed_until=47),
        stay(given, los=None, observed_until=48),
    ) == [None, 0, 1, None, None, 1]


def test_a_hospital_that_records_no_infusions_has_null_labels():
    stays = dataset(
        stay(event("norepi_rate", 40, 0.1), site="pressors"),
        stay(site="pressors"),
        stay(event("local/propofol", 2, 20, kind="input", unit="mL/h"), site="other infusions"),
        stay(event("local/saline", 2, 500, kind="input", unit="mL"), site="fluids only"),
        stay(event("norepi_rate", 40, kind="order"), site="orders only"),
    )
    found = label(stays, "vasopressor_12h", cohort="all").table["vasopressor_12h"]
    assert found.to_pylist() == [1, 0, 0, None, None]


def test_a_variable_that_nobody_mapped_makes_its_task_unavailable_not_negative():
    unmapped = dataset(stay(event("local/levophed", 40, 8, kind="input", unit="mL/h")))
    assert label(unmapped, "vasopressor_12h,sofa_liver", cohort="all").unavailable == {
        "vasopressor_12h": "the dataset has no record of vasopressor being given "
        "(an order does not count)",
        "sofa_liver": "the dataset has no record of bili",
    }


def test_a_result_with_only_a_date_gives_no_label_where_its_hour_would_matter():
    def dated(hour, clock=datetime(2150, 1, 5)):
        admitted_at = clock - timedelta(hours=hour)
        return stay(event("plt", hour, 10, known=hour + 24), admitted_at=admitted_at)

    days = [dated(hour) for hour in (12, 20, 36 + SECOND, 50, 60 + SECOND)]
    assert labels_of("sofa_coagulation", *days) == [0, None, 3, None, 0]
    released_a_day_later = dated(50, datetime(2150, 1, 5, 12, 29))
    assert labels_of("sofa_coagulation", released_a_day_later) == [3]
