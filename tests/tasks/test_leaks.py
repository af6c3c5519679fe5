"""What the model is given at an hour depends on nothing that was unknown then, in any source."""

from dataclasses import replace
from datetime import datetime, timedelta
from functools import cache
from importlib import import_module

import numpy as np
import polars as pl
import pytest
from hypothesis import Phase, example, given, settings
from hypothesis import strategies as st

import pulse_interop as pi
from pulse_interop.model.architectures import ARCHITECTURES
from pulse_interop.model.settings import TokenSettings
from pulse_interop.model.vocabulary import Vocabulary
from pulse_interop.testing.hospital import synthetic_hospital
from pulse_interop.testing.writers import omop

SOURCES = ["clif", "eicu", "fhir", "hirid", "meds", "mimic-iv", "omop", "p12", "table"]
# Minutes until a lab is known, in the sources that have no release times.
LAB_DELAYS = {"meds": 65, "omop": 65, "p12": 0}
MINUTE = timedelta(minutes=1)


@cache
def hospital_for(source):
    """Four first stays of over two days, each with an infusion and ventilation at hour 24."""
    whole = synthetic_hospital(patients=120, seed=0)
    rows = whole.records()
    day = pl.col("admitted_at") + timedelta(hours=24)
    running = rows.filter(pl.col("time") < day, pl.col("end_time") > day)
    stays = whole.stays.unique("patient_id", keep="first", maintain_order=True)
    stays = stays.filter(pl.col("discharged_at") > day + timedelta(hours=25))
    for variable in ("norepi_rate", "mech_vent"):
        stays = stays.join(running.filter(variable=variable), "stay_id", how="semi")
    stays = stays.sort("stay_id").head(4)
    assert len(stays) == 4

    if source in LAB_DELAYS:
        delay = pl.when(kind="lab").then(LAB_DELAYS[source] * MINUTE).otherwise(0 * MINUTE)
        rows = whole.records(superseded=False)
        rows = rows.with_columns(known_time=pl.col("time") + delay, revises=False)
    rows = rows.join(stays, "stay_id", how="semi").filter(pl.col("time") < day + timedelta(days=2))
    diagnoses = whole.diagnoses.join(stays, "hospital_stay_id", how="semi")
    return replace(
        whole, stays=stays, events=rows.select(whole.events.columns), diagnoses=diagnoses
    )


def with_another_future(source, minutes, seed):
    """Change, drop and add later results, end treatments otherwise, and reverse every outcome."""
    hospital, random = hospital_for(source), np.random.default_rng(seed)
    dies = ~pl.col("died_in_hospital")
    extra = pl.Series(random.integers(1, 600, len(hospital.stays))) * MINUTE
    leaves = pl.col("admitted_at") + timedelta(hours=48) + extra
    stays = hospital.stays.with_columns(
        died_in_icu=dies,
        died_in_hospital=dies,
        died_at=pl.when(dies).then(leaves),
        discharged_at=leaves,
        hospital_discharged_at=leaves,
    )
    events = hospital.events.join(
        stays.select("stay_id", "admitted_at", "discharged_at"), "stay_id"
    )
    now = pl.col("admitted_at") + minutes * MINUTE
    chance = pl.Series(random.random(len(events)))
    unknown, running = pl.col("known_time") > now, pl.col("end_time") > now
    other_end = pl.max_horizontal(now, "time") + (chance * 300 + 1).cast(int) * MINUTE
    events = events.with_columns(
        value=pl.when(unknown).then(pl.col("value") * (0.9 + chance / 10)).otherwise("value"),
        end_time=pl.when(running).then(other_end).otherwise("end_time"),
        amount=pl.when(running).then(pl.col("amount") * 2).otherwise("amount"),
    ).filter(
        ~unknown | pl.col("revises") | (chance > 0.3), pl.col("time") < pl.col("discharged_at")
    )
    late = {"variable": pl.lit("lact"), "kind": pl.lit("lab"), "value": 9.0, "revises": False}
    drawn = {"time": now + (1 - LAB_DELAYS.get(source, 30)) * MINUTE, "known_time": now + MINUTE}
    heavier = {"variable": pl.lit("weight"), "kind": pl.lit("chart"), "value": 150.0}
    weighed = {"time": now + MINUTE, "known_time": now + MINUTE}
    added = [
        stays.select("stay_id", **late, **drawn),
        stays.select("stay_id", **heavier, **weighed),
    ]
    events = pl.concat([events.select(hospital.events.columns), *added], how="diagonal_relaxed")
    diagnoses = hospital.diagnoses.with_columns(system=pl.lit("icd10"), code=pl.lit("R570"))
    return replace(
        hospital,
        stays=stays,
        events=events.with_columns(pl.col("revises").fill_null(False)).sort("stay_id", "time"),
        diagnoses=diagnoses.unique(),
    )


def model_input(dataset, hours, vocabulary_of=None, **changes):
    """Return the arrays that each kind of network takes: the hourly one's for each hour so far."""
    arrays = {}
    learnt = vocabulary_of or dataset
    for form, architecture in ARCHITECTURES.items():
        tokens = TokenSettings(form=form, min_patients=1, **changes)
        vocabulary = Vocabulary().extended([(learnt, learnt.stay_table)], tokens)
        spread = dict.fromkeys(range(len(vocabulary.names)), np.geomspace(1e-3, 1e4, 200))
        tokenizer = architecture.tokenizer.new(tokens, vocabulary.measured(spread))
        stays = tokenizer.encode([(dataset, dataset.stay_table)], 48)
        each = np.append(np.arange(1, hours) if architecture.trailing else [], hours)
        rows = np.repeat(np.arange(len(stays)), len(each))
        found, basis = tokenizer.inputs(stays[rows], np.tile(each, len(stays)))
        arrays |= {f"{form}.{name}": array for name, array in (found.arrays | vars(basis)).items()}
    return arrays


@pytest.fixture(scope="module")
def through(tmp_path_factory):
    def converted(source, hospital):
        writer = import_module(f"pulse_interop.testing.writers.{source.replace('-', '_')}")
        return pi.convert(source, writer.write(hospital, tmp_path_factory.mktemp("leak") / source))

    return converted


@pytest.fixture(scope="module")
def original(through):
    return cache(lambda source: through(source, hospital_for(source)))


@pytest.mark.parametrize("source", SOURCES)
@settings(max_examples=3, phases=[Phase.explicit, Phase.generate])
@given(minutes=st.integers(60, 47 * 60), seed=st.integers(0, 1000))
@example(minutes=24 * 60, seed=0)
def test_changing_what_was_not_yet_known_never_changes_the_models_input(
    source, through, original, minutes, seed
):
    first = original(source)
    second = through(source, with_another_future(source, minutes, seed))
    np.testing.assert_equal(
        model_input(second, minutes / 60, first), model_input(first, minutes / 60)
    )

    # The change is real, and reaches the model once it is known.
    with pytest.raises(AssertionError):
        np.testing.assert_equal(model_input(second, 48, first), model_input(first, 48))


def test_a_lactate_released_after_the_prediction_is_seen_only_with_draw_times(through):
    hospital = hospital_for("mimic-iv")
    admitted = pl.col("admitted_at")
    lactate = hospital.stays.head(1).select(
        "stay_id",
        variable=pl.lit("lact"),
        kind=pl.lit("lab"),
        value=17.0,
        time=admitted + timedelta(hours=23, minutes=30),
        known_time=admitted + timedelta(hours=24, minutes=40),
        revises=False,
    )
    events = pl.concat(
        [hospital.events.filter(pl.col("variable") != "lact"), lactate], how="diagonal"
    )
    with_it = through("mimic-iv", replace(hospital, events=events))

    def lactates(hours, **changes):
        arrays = model_input(with_it, hours, **changes)
        return np.sum((arrays["events.value"] == 17) & (arrays["events.offset"] == 23.5 / 24))

    assert [lactates(24), lactates(24, draw_times=True), lactates(24.7)] == [0, 1, 1]


def from_omop(tmp_path, edit=dict, **options):
    tables = edit(omop.tables(hospital_for("omop")))
    return pi.convert("omop", omop.write_tables(tables, tmp_path / "cdm"), **options)


def test_a_procedure_with_only_a_date_is_unknown_until_that_day_ends(tmp_path):
    def undated(tables):
        times = dict.fromkeys(
            ["procedure_datetime", "procedure_end_datetime", "procedure_end_date"]
        )
        return tables | {
            "procedure_occurrence": tables["procedure_occurrence"].with_columns(**times)
        }

    dataset = from_omop(tmp_path, undated)
    events = dataset.events(variables="mech_vent").merge(dataset.stays())
    known = events["admitted_at"] + events["known_offset"] * timedelta(days=1)
    began = hospital_for("omop").events.filter(variable="mech_vent").sort("time")["time"]
    day_ends = [datetime(*time.timetuple()[:3]) + timedelta(days=1) for time in began]
    assert sorted(known.dt.round("min")) == day_ends


def test_a_prescription_gives_no_rate_and_no_vasopressor_label(tmp_path):
    def prescribed(tables):
        return tables | {
            "drug_exposure": tables["drug_exposure"].with_columns(drug_type_concept_id=32838)
        }

    dataset = from_omop(tmp_path, prescribed)
    events = dataset.events()
    assert "order" in set(events["kind"])
    assert events.query("event == 'norepi_rate'")["value"].isna().all()
    assert "vasopressor_12h" in pi.labels(dataset).attrs["unavailable"]


def test_tasks_after_discharge_wait_for_the_user_to_state_the_follow_up(tmp_path):
    after_discharge = {"mortality_30d", "readmission_30d"}
    assert after_discharge <= set(pi.labels(from_omop(tmp_path)).attrs["unavailable"])
    assert after_discharge <= set(pi.labels(from_omop(tmp_path, follow_up_days=365)))


def test_an_export_with_anchor_years_of_birth_is_told_why_its_cohort_is_empty(tmp_path):
    def anchored(tables):
        years = hospital_for("omop").stays["admitted_at"].dt.year()
        return tables | {"person": tables["person"].with_columns(year_of_birth=years)}

    with pytest.raises(pi.InputError, match=r"age under 18: 4.*dates of birth are wrong"):
        pi.labels(from_omop(tmp_path, anchored))
