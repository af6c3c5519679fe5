import numpy as np
import pandas as pd

from pulse_interop.tasks.sofa import total_sofa
from tests.tasks.worked import dataset, event, runs, stay


def scores(*events, hours=range(1, 60)):
    found = total_sofa(dataset(stay(*events)), np.zeros(len(hours), int), np.array(hours, float))
    return [None if np.isnan(score) else score for score in found]


def test_the_sickest_patient_scores_24():
    worst = {"po2": 40, "fio2": 100, "plt": 19, "bili": 12, "tgcs": 5, "crea": 5, "epi_rate": 0.2}
    events = [event(name, 5, value) for name, value in worst.items()]
    assert scores(*events, event("mech_vent", 0, until=50), hours=[6]) == [24]


def test_a_result_counts_from_its_release_until_a_day_after_it_was_drawn():
    assert runs(scores(event("plt", 10, 40, known=13))) == {1: None, 13: 3, 34: 0}


def test_a_result_counts_until_it_is_corrected():
    versions = event("plt", 10, 10, superseded_offset=15), event("plt", 10, 120, known=15)
    assert runs(scores(*versions)) == {1: None, 10: 4, 15: 1, 34: 0}


def test_a_running_infusion_counts_however_long_ago_it_began():
    assert scores(event("norepi_rate", 0, 0.05, until=110), hours=[100, 133, 134]) == [3, 3, 0]


def test_a_later_mark_of_ventilation_is_not_known_yet():
    gas = event("fio2", 10, 50), event("po2", 10, 80)
    marks = event("mech_vent", 5), event("mech_vent", 20)
    assert runs(scores(*gas, *marks)) == {1: None, 5: 0, 10: 2, 20: 3, 34: 0}


def test_a_days_urine_counts_once_a_day_has_passed():
    volumes = [event("urine", hour, 20) for hour in range(1, 30)]
    assert runs(scores(*volumes)) == {1: 0, 25: 3, 53: 0}


def test_the_first_days_sofa_is_near_mimic_codes_unless_intubated(demo, open_data):
    mimic = demo("mimic-iv")
    stays = mimic.stays()["stay_id"]
    ours = pd.Series(total_sofa(mimic, np.arange(len(stays)), np.full(len(stays), 24.0)), stays)
    theirs = pd.read_csv(open_data / "mimic-iv-demo-reference/stays.csv", dtype={"stay_id": str})
    differences = (ours - theirs.set_index("stay_id")["first_day_sofa"]).dropna()
    verbal = mimic.events(variables="vgcs").query("offset <= 1 and text == 'No Response-ETT'")
    speaking = differences.drop(verbal["stay_id"], errors="ignore")
    assert len(speaking) > 60
    assert (speaking == 0).mean() > 0.75
    assert (speaking.abs() <= 1).mean() > 0.9
