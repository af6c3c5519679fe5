"""Small inputs whose right results were worked out from eICU's documentation."""

import pytest

import pulse_interop as pi
from pulse_interop.schemas.cut import known_at
from pulse_interop.schemas.errors import InputError

# Each follows patientunitstayid. The files are named as in the full database.
HEADERS = {
    "patient": "uniquepid,patienthealthsystemstayid,hospitalid,gender,age,admissionheight,"
    "admissionweight,hospitaladmitoffset,unitdischargeoffset,unitdischargestatus,"
    "hospitaldischargeoffset,hospitaldischargestatus",
    "diagnosis": "icd9code",
    "vitalPeriodic": "observationoffset,temperature,sao2,heartrate,respiration,cvp,etco2,"
    "systemicsystolic,systemicdiastolic,systemicmean,pasystolic,padiastolic,pamean,icp",
    "vitalAperiodic": "observationoffset,noninvasivesystolic,noninvasivediastolic,"
    "noninvasivemean,paop,cardiacoutput",
    "nurseCharting": "nursingchartoffset,nursingchartentryoffset,nursingchartcelltypevallabel,"
    "nursingchartcelltypevalname,nursingchartvalue",
    "lab": "labresultoffset,labresultrevisedoffset,labname,labresult,labresulttext,"
    "labmeasurenamesystem,labmeasurenameinterface",
    "infusionDrug": "infusionoffset,drugname,drugrate,patientweight",
    "intakeOutput": "intakeoutputoffset,intakeoutputentryoffset,cellpath,cellvaluenumeric",
    "medication": "drugorderoffset,drugstartoffset,drugstopoffset,drugordercancelled,drugname,"
    "drughiclseqno",
    "respiratoryCharting": "respchartoffset,respchartentryoffset,respchartvaluelabel,"
    "respchartvalue",
    "respiratoryCare": "respcarestatusoffset,airwaytype,ventstartoffset,ventendoffset,"
    "priorventstartoffset,priorventendoffset",
    "treatment": "treatmentoffset,treatmentstring",
}
PATIENT = "002-1,10,59,Female,> 89,,,-720,4320,Alive,7200,Alive"
FLUIDS = "flowsheet|Flowsheet Cell Labels|I&O|"


@pytest.fixture
def convert(tmp_path):
    """Convert one stay of three days, with these tables' rows."""

    def converted(**rows):
        for table, header in HEADERS.items():
            lines = [f"7,{row}" for row in ({"patient": [PATIENT]} | rows).get(table, [])]
            text = "\n".join([f"patientunitstayid,{header}", *lines])
            (tmp_path / f"{table}.csv").write_text(text + "\n")
        return pi.convert("eicu", tmp_path)

    return converted


def known(dataset, *names, hours=72):
    rows = known_at(next(dataset.shards()), hours).to_pylist()
    return [tuple(row[name] for name in names or ("event", "value")) for row in rows]


def test_a_stay_has_its_site_top_coded_age_and_no_follow_up(convert):
    dataset = convert()
    [stay] = dataset.stay_table.to_pylist()
    assert (stay["patient_id"], stay["site"], stay["age"], stay["los"]) == ("002-1", "59", 90, 3)
    assert (stay["hospital_admission_offset"], stay["follow_up_offset"]) == (-0.5, None)
    assert not {"follow_up_offset", "readmission"} & set(dataset.manifest.outcomes)


@pytest.mark.parametrize(
    ("unit", "hospital", "expected"),
    [
        ("Alive", "Alive", (False, False, None)),
        ("Alive", "Expired", (False, True, 5)),
        ("Expired", "Expired", (True, True, 3)),
        ("Expired", "Alive", (True, True, 3)),
        ("", "", (None, None, None)),
    ],
)
def test_deaths_follow_the_discharge_statuses(convert, unit, hospital, expected):
    dataset = convert(patient=[f"002-1,10,59,Male,60,,,0,4320,{unit},7200,{hospital}"])
    [stay] = dataset.stay_table.to_pylist()
    assert (stay["died_in_icu"], stay["died_in_hospital"], stay["death_offset"]) == expected


def test_an_unknown_discharge_status_is_an_error(convert):
    with pytest.raises(InputError, match='"deceased" in unitdischargestatus'):
        convert(patient=["002-1,10,59,Male,60,,,0,4320,deceased,7200,"])


def test_diagnoses_are_split_and_told_apart_by_version(convert):
    dataset = convert(diagnosis=['"038.9, A41.9"', '"E980.2, V08, E87.1"', '"038.9, A41.9"', ""])
    assert dataset.diagnoses()[["system", "code"]].to_numpy().tolist() == [
        ["icd10", "A419"],
        ["icd10", "E871"],
        ["icd9", "0389"],
        ["icd9", "E9802"],
        ["icd9", "V08"],
    ]


def test_each_filled_cell_of_the_vitals_is_an_event_but_fahrenheit_as_celsius_is_not(convert):
    dataset = convert(vitalPeriodic=["-40,98.6,97,80" + "," * 10], vitalAperiodic=["40,120,,,,"])
    assert known(dataset, "event", "value", "position") == [
        ("hr", 80, 0),
        ("o2sat", 97, 0),
        ("sbp", 120, 1),
    ]
    assert dataset.audit().dropna(subset="reason")["variable"].tolist() == ["temp"]


def test_a_temperature_charted_on_both_scales_is_one_event(convert):
    dataset = convert(
        nurseCharting=[
            "60,70,Temperature,Temperature (F),98.2",
            "60,70,Temperature,Temperature (C),36.8",
            "120,120,Temperature,Temperature (F),98.6",
        ]
    )
    assert dataset.events(variables="temp")["value"].tolist() == [36.8, 37]


def test_coma_scores_are_read_however_they_are_written(convert):
    dataset = convert(
        nurseCharting=[
            "60,90,Glasgow coma score,Verbal,1",
            "60,90,Best Eye Response,Value,4-->(E4) spontaneous",
            "60,90,Glasgow coma score,GCS Total,Unable to score due to medication",
        ]
    )
    assert known(dataset, hours=1.4) == []
    assert known(dataset) == [("egcs", 4), ("vgcs", 1)]


def test_a_revised_lab_replaces_the_first_result_only_once_it_is_known(convert):
    first, revised = "60,120,potassium,7.9,7.9,mmol/L,", "60,1500,potassium,4.1,4.1,mmol/L,"
    dataset = convert(lab=[revised, first, first])
    assert known(dataset, hours=1.5) == []
    assert known(dataset, hours=24) == [("k", 7.9)]
    assert known(dataset, hours=26) == [("k", 4.1)]


@pytest.mark.parametrize(
    ("result", "expected"),
    [
        ("troponin - T,,<0.01,ng/mL,ng/mL", [("tnt", 0.01)]),
        ("WBC x 1000,7.5,7.5,K/mcL,x10 (3)", [("wbc", 7.5)]),
        ("magnesium,2,2.00,mg/dL,mEq/L", [("mg", pytest.approx(2.43, abs=0.001))]),
        ("ionized calcium,4.8,1.2,mg/dL,mmol/L", [("cai", 1.2)]),
        ("ionized calcium,1.2,1.2,mg/dL,mmol/L", [("cai", 1.2)]),
        ("ionized calcium,4.8,4.8,mg/dL,", [("cai", pytest.approx(1.198, abs=0.001))]),
        ("CRP,636,63.6,mg/dL,mg/L", [("crp", 63.6)]),
        ("-lymphs,8,8,%,% wbc", [("lymph", 8)]),
        ("-lymphs,0.9,0.9,%,th/uL", []),
        ("FiO2,0.4,0.4,%,", [("fio2", 40)]),
    ],
)
def test_lab_results_get_their_true_units_or_are_dropped(convert, result, expected):
    assert known(convert(lab=[f"60,90,{result}"])) == expected


@pytest.mark.parametrize(
    ("infusion", "expected"),
    [
        ("Norepinephrine (mcg/min),8,50", ("norepi_rate", 0.16)),
        ("Norepinephrine (mcg/min),8,", ("norepi_rate", None)),
        ("LEVOPHED (4 mg) (mcg/kg/min),0.1,", ("norepi_rate", 0.1)),
        ("Norepinephrine (ml/hr),14,50", ("norepi_rate", None)),
        ("Norepinephrine (ml/hr),0,50", ("norepi_rate", 0)),
        ("Norepinephrine (),ERROR,", ("norepi_rate", None)),
        ("Vasopressin (units/hr),2.4,", ("adh_rate", 0.04)),
        ("Epidural (ml/hr),6,", ("eicu/infusiondrug/Epidural (ml/hr)", 6)),
    ],
)
def test_an_infusion_counts_as_given_with_only_a_certain_rate(convert, infusion, expected):
    dataset = convert(infusionDrug=[f"60,{infusion}"])
    assert known(dataset, "event", "value", "end_offset") == [(*expected, None)]


def test_a_rate_takes_the_admission_weight_and_never_a_later_one(convert):
    dataset = convert(
        patient=["002-1,10,59,Male,60,,50,0,4320,Alive,7200,Alive"],
        infusionDrug=["60,Norepinephrine (mcg/min),8,"],
        intakeOutput=[
            f"600,600,{FLUIDS}Weight|Bodyweight ({unit}),{weight}"
            for unit, weight in (("kg", 80), ("lb", 176.3))
        ],
    )
    assert known(dataset) == [("weight", 50), ("norepi_rate", 0.16), ("weight", 80)]


def test_urine_and_blood_are_told_from_their_look_alikes(convert):
    cells = [
        "Output (ml)|Urine,50",
        "Output (ml)|Urine,50",
        "Output (ml)|Urine Count,2",
        "Output (ml)|Foley irrigation,900",
        "Intake (ml)|Crystalloids (ml)|Plasmalyte,500",
        "Intake (ml)|Blood Products (ml)|pRBCs,350",
        "Intake (ml)|Blood Products (ml)|FFP,0",
    ]
    dataset = convert(intakeOutput=[f"60,60,{FLUIDS}{cell}" for cell in cells])
    assert [row for row in known(dataset, "event", "value", "amount") if "/" not in row[0]] == [
        ("tx_ffp", 0, 0),
        ("tx_rbc", None, 350),
        ("urine", 50, None),
        ("urine", 50, None),
    ]


def test_a_medication_is_an_order_and_a_stop_at_zero_is_unknown(convert):
    dataset = convert(medication=["290,300,0,No,VANCOMYCIN 1 G,", "10,20,900,Yes,cefazolin,"])
    assert known(dataset, "event", "kind", "offset", "end_offset") == [
        ("abx", "order", pytest.approx(300 / 1440), None)
    ]


def test_ventilator_data_marks_ventilation_once_and_keeps_its_own_values(convert):
    charted = ["60,60,Vent Rate,18", "60,60,Plateau Pressure,22", "60,60,FiO2,40%"]
    dataset = convert(respiratoryCharting=[*charted, "90,90,RT Vent On/Off,Off", "90,90,SaO2,97"])
    assert dataset.events(variables="mech_vent")["offset"].tolist() == [pytest.approx(1 / 24)]
    assert {("fio2", 40), ("eicu/respiratorycharting/Vent Rate", 18)} <= set(known(dataset))


def test_a_ventilator_start_is_known_when_recorded_and_an_end_at_zero_is_unknown(convert):
    dataset = convert(respiratoryCare=["1500,,720,0,0,0", "100,No Artificial Airway,0,0,0,0"])
    assert known(dataset, hours=24) == []
    assert known(dataset, "event", "offset", "end_offset") == [("mech_vent", 0.5, None)]


def test_the_treatment_list_tells_invasive_from_noninvasive_ventilation(convert):
    paths = ["mechanical ventilation", "mechanical ventilation|non-invasive ventilation"]
    dataset = convert(
        treatment=[f"{60 * at},pulmonary|oxygenation|{path}" for at, path in enumerate(paths)]
    )
    assert known(dataset, "event", "text") == [
        ("mech_vent", "invasive"),
        ("mech_vent", "noninvasive"),
    ]


def test_a_missing_table_is_an_error_unless_it_is_left_out(convert, tmp_path):
    convert(vitalAperiodic=["40,120,,,,"])
    (tmp_path / "vitalPeriodic.csv").unlink()
    with pytest.raises(InputError, match="no table vitalperiodic"):
        pi.convert("eicu", tmp_path)
    with pytest.raises(InputError, match="choose from vitalperiodic"):
        pi.convert("eicu", tmp_path, without="vitals")
    assert known(pi.convert("eicu", tmp_path, without="vitalPeriodic")) == [("sbp", 120)]
