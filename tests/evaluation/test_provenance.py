from dataclasses import replace

import pytest

import pulse_interop as pi
from pulse_interop.evaluation.provenance import unseen_stays
from pulse_interop.model.trained import load_trained
from pulse_interop.training.pretraining import pretrain
from tests.training.ward import deaths, part, small, tune, ward

SITE = ward(40)


def held_out(dataset, splits=None):
    return set(part(dataset, splits).stay_ids("test").to_pylist())


def unseen(model, dataset, splits=None):
    found = unseen_stays(model, dataset, None if splits is None else part(dataset, splits))
    return set(found.stay_ids.to_pylist()), found.doubt


def with_manifest(dataset, **changes):
    return replace(dataset, manifest=replace(dataset.manifest, **changes))


@pytest.fixture(scope="module")
def model():
    return pretrain([part(SITE)], small())


def test_the_same_stays_are_shown_to_be_held_out_even_under_another_mapping(model):
    for same in (SITE, with_manifest(SITE, fingerprint="other events")):
        assert unseen(model, same) == (held_out(SITE), None)


def test_patients_that_come_back_in_a_grown_dataset_are_still_left_out(model):
    stays, doubt = unseen(model, ward(80))
    assert stays & set(SITE.stay_table["stay_id"].to_pylist()) == held_out(SITE) < stays
    assert "only if they have kept their ids" in doubt


def test_another_source_is_used_whole_unless_it_is_the_same_data(model):
    stays, doubt = unseen(model, ward(30, 1, source="other"))
    assert (len(stays), "Nothing shows" in doubt) == (30, True)
    assert unseen(model, with_manifest(SITE, source="other")) == (held_out(SITE), None)


def test_real_patients_are_shown_to_be_new_to_a_model_of_invented_ones():
    model = pretrain([part(with_manifest(SITE, synthetic=True))], small())
    stays, doubt = unseen(model, ward(30, 1))
    assert (len(stays), doubt) == (30, None)


def test_the_bundled_model_uses_plain_tables_whole_and_vouches_only_for_other_sources():
    for source, is_shown in (("table", False), ("ward", True)):
        stays, doubt = unseen(load_trained("pulse-open"), ward(30, source=source))
        assert (len(stays), doubt is None) == (30, is_shown)


def test_every_stage_counts(model):
    tuned = tune(part(SITE, "fold=1/2"), deaths(SITE), 24, small(start=model), model)
    assert unseen(tuned, SITE)[0] == held_out(SITE) & held_out(SITE, "fold=1/2")


def test_a_model_split_by_a_file_needs_that_file():
    file, other = (part(SITE, f"fold={fold}/4").parts.to_pandas() for fold in (1, 2))
    model = pretrain([part(SITE, file)], small())
    assert unseen(model, SITE, file)[0] == held_out(SITE, file)
    for splits in (None, other):
        with pytest.raises(pi.InputError, match="that very file"):
            unseen(model, SITE, splits)
