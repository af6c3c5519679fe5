import polars as pl
import pytest
from sklearn.metrics import roc_auc_score

import pulse_interop as pi
from pulse_interop.testing.hospital import FOLLOW_UP_DAYS, synthetic_hospital
from pulse_interop.testing.writers import omop


def test_a_seed_gives_one_hospital():
    one, again, other = (synthetic_hospital(20, seed) for seed in (1, 1, 2))
    assert one.events.equals(again.events)
    assert one.stays.equals(again.stays)
    assert one.diagnoses.equals(again.diagnoses)
    assert not one.stays.equals(other.stays)


@pytest.mark.parametrize("seed", [0, 1])
def test_a_few_hundred_patients_give_all_18_tasks_more_than_one_class(tmp_path, seed):
    database = omop.write(synthetic_hospital(300, seed), tmp_path / "hospital.duckdb")
    dataset = pi.convert("omop", database, follow_up_days=FOLLOW_UP_DAYS)
    labels = pi.labels(dataset).drop(columns="stay_id")
    assert dataset.manifest.synthetic
    assert {"deg F", "lbs", "µmol/l", "kPa", "mcg/min"} <= set(dataset.audit()["source_unit"])
    assert labels.shape[1] == 18
    assert [task for task in labels if labels[task].dropna().map(str).nunique() < 2] == []


def test_death_follows_from_the_first_days_physiology():
    hospital = synthetic_hospital(1000)
    first_day = hospital.records().filter(
        pl.col("time") < pl.col("admitted_at") + pl.duration(days=1)
    )
    means = first_day.pivot("variable", index="stay_id", values="value", aggregate_function="mean")
    stays = hospital.stays.join(means, "stay_id")
    score = stays["lact"].log() + stays["bun"].log() - stays["tgcs"] / 4
    assert 0.08 < stays["died_in_hospital"].mean() < 0.2
    assert 0.75 < roc_auc_score(stays["died_in_hospital"], score) < 0.95
