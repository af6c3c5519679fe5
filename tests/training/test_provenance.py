from dataclasses import replace

import pytest

from pulse_interop import InputError
from pulse_interop.training.corpus import stays_in
from pulse_interop.training.finetuning import finetune
from pulse_interop.training.pretraining import pretrain
from pulse_interop.training.provenance import unseen_stays
from tests.training.ward import deaths, part, small, ward

SITE = ward(40)


def held_out(dataset, splits=None):
    return set(stays_in(part(dataset, splits).parts, "test").to_pylist())


@pytest.fixture(scope="module")
def model():
    return pretrain([part(SITE)], small())


def test_patients_that_come_back_in_a_grown_dataset_are_still_left_out(model, caplog):
    assert set(unseen_stays(model, SITE)) == held_out(SITE)
    assert not caplog.text
    unseen = set(unseen_stays(model, ward(80)))
    assert unseen & set(SITE.stay_table["stay_id"].to_pylist()) == held_out(SITE) < unseen
    assert "may hold the same patients" in caplog.text


def test_another_source_is_all_unseen_unless_it_is_the_same_data(model):
    assert len(unseen_stays(model, ward(30, 1, source="other"))) == 30
    renamed = replace(SITE, manifest=replace(SITE.manifest, source="other"))
    assert set(unseen_stays(model, renamed)) == held_out(SITE)


def test_every_stage_counts(model):
    tuned = finetune(part(SITE, "fold=1/2"), deaths(SITE), 24, small(start=model), model)
    assert set(unseen_stays(tuned, SITE)) == held_out(SITE) & held_out(SITE, "fold=1/2")


def test_a_model_split_by_a_file_needs_that_file():
    file, other = (part(SITE, f"fold={fold}/4").parts.to_pandas() for fold in (1, 2))
    model = pretrain([part(SITE, file)], small())
    assert set(unseen_stays(model, SITE, file)) == held_out(SITE, file)
    for splits in (None, other):
        with pytest.raises(InputError, match="that very file"):
            unseen_stays(model, SITE, splits)
