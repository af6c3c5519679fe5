import re
from datetime import datetime, timedelta

import pandas as pd
import pytest

import pulse_interop as pi
from pulse_interop.adapters.clif.categories import MAPPING
from pulse_interop.schemas.bundled import bundled_rows
from pulse_interop.testing import check_adapter
from tests.adapters import beside_mimic

START = datetime(2150, 3, 1, 0, 7)
# The demo's times are in UTC, and MIMIC-IV's are Boston's.
AHEAD = 5


def at(hour):
    return None if hour is None else START + timedelta(hours=hour)


def table(names, *rows):
    """Rows of one hospitalisation, with their times in hours."""
    frame = pd.DataFrame(rows, columns=names.split(), dtype=object).assign(hospitalization_id="h")
    return frame.assign(**{name: frame[name].map(at) for name in frame if name.endswith("dttm")})


def convert(beds=((0, 48, "ICU"),), discharge=(100, "Home"), death=None, options=(), **tables):
    usual = {
        "adt": table("in_dttm out_dttm location_category", *beds),
        "hospitalization": table(
            "patient_id age_at_admission admission_dttm discharge_dttm discharge_category",
            ("p", 70, -5, *discharge),
        ),
        "patient": table("patient_id sex_category death_dttm", ("p", "Female", death)),
        "vitals": table("recorded_dttm vital_category vital_value", (1, "heart_rate", 80)),
    }
    return pi.convert("clif", usual | tables, **dict(options))


def events(dataset, variable, *names):
    found = dataset.events(variables=variable)
    columns = [found[name] * 24 if name.endswith("offset") else found[name] for name in names]
    return pd.concat(columns, axis=1).round(6).fillna(-1).to_numpy().tolist()


def test_adjacent_beds_are_one_stay_and_a_return_is_another():
    beds = [(-5, 0, "ed"), (0, 10, "icu"), (10, 30, "icu"), (30, 33, "procedural"), (33, 48, "icu")]
    stays = convert(beds).stays()
    assert stays[["stay_id", "los"]].to_numpy().tolist() == [["h", 30 / 24], ["h#2", 15 / 24]]
    assert convert(beds, options={"transfer_gap": 240}).stays()["los"].tolist() == [2]


@pytest.mark.parametrize(
    ("beds", "discharge", "death", "outcomes"),
    [
        ([(0, 48, "icu")], (48, "Expired"), 48.5, [True, True]),
        ([(0, 48, "icu"), (48, 60, "ward")], (60, "expired"), None, [False, True]),
        ([(0, 48, "icu")], (48, "Long Term Care Hospital (LTACH)"), 500, [False, False]),
        ([(0, 48, "icu"), (48, None, "ward")], (None, "still_admitted"), None, [False, None]),
        ([(0, None, "icu")], (None, "Still Admitted"), None, [None, None]),
    ],
)
def test_outcomes(beds, discharge, death, outcomes):
    [stay] = convert(beds, discharge, death).stay_table.to_pylist()
    assert [stay["died_in_icu"], stay["died_in_hospital"]] == outcomes


def test_a_lab_has_its_time_of_release_and_clifs_unit_unless_it_names_another():
    labs = table(
        "lab_collect_dttm lab_result_dttm lab_category lab_value reference_unit "
        "lab_specimen_category",
        (1, 3, "creatinine", "1.5", None, "blood/plasma/serum"),
        (2, 4, "Creatinine", "176.8", "umol/L", "plasma_blood"),
        (3, 5, "creatinine", "<0.2", "(no units)", None),
        (4, 6, "creatinine", "40", "mg/dl", "urine"),
        (5, 7, "creatinine", "3", "mg/dl", "other"),
    )
    found = events(convert(labs=labs), "crea", "offset", "known_offset", "value")
    assert found == [[1, 3, 1.5], [2, 4, pytest.approx(2, abs=0.001)], [3, 5, 0.2]]


def test_a_vital_sign_is_known_when_recorded_if_it_was_measured_earlier():
    names = "measured_dttm recorded_dttm vital_category vital_value"
    vitals = table(names, (1, 3, "temp_c", 38), (None, 4, "temp_c", 37))
    assert events(convert(vitals=vitals), "temp", "offset", "known_offset") == [[1, 3], [4, 4]]


def test_a_rate_lasts_until_its_orders_next_row():
    def row(order, hour, action, dose, route="iv"):
        return order, hour, action, dose, route, "norepinephrine", "mcg/kg/min"

    infusions = table(
        "med_order_id admin_dttm mar_action_category med_dose med_route_category med_category "
        "med_dose_unit",
        *(row("a", 1, "start", 0.1), row("a", 9, "dose_change", 0.2), row("a", 20, "stop", 0.2)),
        *(row("a", 20, "start", 0.3), row("a", 30, "start", 0.4), row("a", 31, "stop", 0)),
        *(row("b", 35, "stop", None), row("c", 40, "start", 1, "inhaled")),
    )
    found = convert(medication_admin_continuous=infusions)
    assert events(found, "norepi_rate", "offset", "end_offset", "value") == [
        *([1, 9, 0.1], [9, 20, 0.2], [20, -1, 0.3], [30, 31, 0.4], [35, -1, 0])
    ]


def test_the_gcs_of_an_intubated_patient_is_the_sum_of_its_parts():
    scores = {"gcs_eye": 1, "gcs_verbal": 0, "gcs_motor": 1, "gcs_total": 15}
    rows = [(1, *score) for score in scores.items()]
    names = "recorded_dttm assessment_category numerical_value"
    found = convert(patient_assessments=table(names, *rows, (2, "gcs_total", 14)))
    assert events(found, "vgcs", "value") == [[1]]
    assert events(found, "tgcs", "offset", "value") == [[2, 14]]


def test_devices_are_marks_of_ventilation():
    devices = [(1, "IMV", 0.4), (2, "NIPPV", 50), (3, "High Flow NC", None), (4, "Other", None)]
    found = convert(respiratory_support=table("recorded_dttm device_category fio2_set", *devices))
    assert events(found, "mech_vent", "value", "text") == [
        *([-1, "invasive"], [-1, "noninvasive"], [0, "off"])
    ]
    assert events(found, "fio2", "value") == [[40], [50]]


def test_antibiotics_and_cultures_count_once_and_only_if_given():
    group = "CMS_sepsis_qualifying_antibiotics"
    doses = table(
        "admin_dttm med_category med_group mar_action_category med_dose med_dose_unit",
        (1, "cefepime", group, "given", 2, "g"),
        (2, "cefepime", group, "not_given", 2, "g"),
        (3, "fentanyl", "analgesia", "given", 50, "mcg"),
    )
    cultures = table("collect_dttm fluid_category organism_id", (1, "blood", 1), (1, "blood", 2))
    found = convert(medication_admin_intermittent=doses, microbiology_culture=cultures)
    assert (events(found, "abx", "offset"), events(found, "culture", "offset")) == ([[1]], [[1]])


def test_every_mapped_category_is_in_a_published_schema(open_data):
    schemas = (open_data / "clif-demo/schemas").glob("[23].*/*.yaml")
    words = {word for file in schemas for word in re.findall(r"\w+", file.read_text())}
    categories = {row["code"].rpartition("/")[2] for row in bundled_rows(MAPPING)}
    assert categories - words == {"device", "*"}


@pytest.fixture(scope="module")
def clif(open_data):
    return check_adapter("clif", open_data / "clif-demo/2.1")


def test_the_demo_has_mimics_stays_and_deaths_but_for_step_down_units(clif, demo, open_data):
    mimic = demo("mimic-iv")
    paired = beside_mimic.paired_stays(mimic, clif, AHEAD)
    same = paired[(paired["los"] - paired["los_other"]).abs() < 1e-6]
    units = pd.read_csv(open_data / "mimic-iv-demo/icu/icustays.csv.gz", dtype=str)
    step_down = units[units["last_careunit"].str.contains("Stepdown|Intermediate")]
    assert set(mimic.stays()["stay_id"]) - set(same["stay_id"]) == set(step_down["stay_id"])
    assert len(same) == 137
    for outcome in ("age", "sex", "died_in_icu", "died_in_hospital"):
        assert paired[outcome].equals(paired[f"{outcome}_other"])


def test_the_demo_has_mimics_vital_signs_and_labs(clif, demo):
    ours = beside_mimic.found_in(demo("mimic-iv"), clif, AHEAD)
    carried = ours[ours["event"].isin(set(clif.audit()["variable"]))]
    assert carried["found"].mean() > 0.95
    # Its conversion left out bedside glucose, the ventilator's rate, and labs with no admission.
    in_icu = carried.query("offset >= 0 and code not in ['mimic-iv/225664', 'mimic-iv/224690']")
    assert (in_icu.groupby("kind")["found"].mean() > 0.98).all()
