"""What release 0.2.0 stored for a synthetic hospital: a dataset, labels, and models with risks."""

from pathlib import Path

import pandas as pd
import pytest

import pulse_interop as pi

STORED = Path(__file__).with_name("0.2.0")
PRESETS = ["default", "tiny", "paper"]


@pytest.fixture(scope="module")
def site():
    return pi.open_dataset(STORED / "dataset")


def test_the_dataset_opens_whole(site):
    assert len(site.stays()) == site.manifest.counts["stays"] > 50
    assert len(site.events()) == site.manifest.counts["events"] > 10_000
    assert len(site.diagnoses()) > 0


def test_the_dataset_gets_the_labels_that_it_got_then(site):
    stored, now = pd.read_parquet(STORED / "labels.parquet"), pi.labels(site)
    assert list(now) == list(stored)
    assert now.pop("phenotype").map(list).tolist() == stored.pop("phenotype").map(list).tolist()
    pd.testing.assert_frame_equal(now.astype(float), stored.astype(float))


@pytest.mark.parametrize("preset", PRESETS)
def test_a_model_gives_the_risks_that_it_gave_then(site, preset):
    stored = pd.read_parquet(STORED / f"{preset}-risks.parquet")
    risks = pi.load_model(STORED / preset).predict(site)
    pd.testing.assert_frame_equal(risks[list(stored)], stored, atol=1e-5)


@pytest.mark.parametrize("preset", PRESETS)
def test_a_model_is_fine_tuned_on_the_stored_labels(site, preset, tmp_path):
    labels = STORED / "labels.parquet"
    tuned = pi.finetune(site, tmp_path / "tuned", start=STORED / preset, labels=labels, epochs=1)
    risks = pi.load_model(tmp_path / "tuned").predict(site)
    assert risks["shock_8h"].dropna().between(0, 1).sum() > 30
    pd.testing.assert_frame_equal(risks, tuned.predict(site))


def test_a_label_file_keeps_its_hour(site):
    labels = STORED / "labels-hour-12.parquet"
    tuned = pi.finetune(site, start=STORED / "tiny", labels=labels, epochs=1)
    assert set(tuned.predict(site)["hour"]) == {12}
