import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
from safetensors.torch import load_file, save_file

from pulse_interop import InputError
from pulse_interop.model.inference import predict
from pulse_interop.model.network import PulseModel
from pulse_interop.model.trained import FILES, load_trained
from tests.training.ward import deaths, part, small, tune, ward

WARD = ward(40)


@pytest.fixture(scope="module", params=["default", "tiny", "paper"])
def saved(request, tmp_path_factory):
    model = tune(part(WARD), deaths(WARD), 24, small(request.param))
    folder = tmp_path_factory.mktemp("saved") / "model"
    model.save(folder)
    return model, folder


@pytest.fixture
def copy(saved, tmp_path):
    return shutil.copytree(saved[1], tmp_path / "copy")


def test_a_saved_model_reloads_to_the_same_risks(saved):
    model, folder = saved
    expected = predict(model, WARD, 24).risks
    assert predict(load_trained(folder), WARD, 24).risks == expected
    assert (
        predict(replace(model, network=PulseModel.from_pretrained(folder)), WARD, 24).risks
        == expected
    )
    assert load_trained(folder).version == model.version


def test_a_risk_does_not_depend_on_the_stays_beside_it(saved):
    together = predict(saved[0], WARD, 24).logits
    trajectory = predict(saved[0], WARD, [12, 24], ["stay-0-7"] * 2)
    np.testing.assert_allclose(trajectory.logits[1], together[7], atol=1e-5)
    assert trajectory.events[0] < trajectory.events[1]


def test_a_stay_with_no_events_is_counted_as_such(saved):
    found = predict(saved[0], replace(WARD, event_shards=[]), 24)
    assert not found.events.any()
    assert np.isfinite(found.logits).all()


def test_a_model_folder_holds_no_ids_and_no_pickles(saved):
    assert sorted(file.name for file in saved[1].iterdir()) == sorted(FILES)
    for file in saved[1].iterdir():
        assert b"stay-0" not in file.read_bytes()
        assert b"patient-0" not in file.read_bytes()


@pytest.mark.parametrize("new_name", [None, "heads.offset"])
def test_a_missing_or_renamed_weight_fails_to_load(copy, new_name):
    weights = load_file(copy / "model.safetensors")
    bias = weights.pop("heads.bias")
    save_file(weights | ({new_name: bias} if new_name else {}), copy / "model.safetensors")
    for load in (load_trained, PulseModel.from_pretrained):
        with pytest.raises(InputError, match=r"missing weights \(heads.bias\)"):
            load(copy)


@pytest.mark.parametrize("name", FILES)
def test_a_truncated_or_absent_file_is_reported(copy, name):
    (copy / name).write_bytes((copy / name).read_bytes()[:50])
    with pytest.raises(InputError, match="damaged"):
        load_trained(copy)
    (copy / name).unlink()
    with pytest.raises(InputError, match=f"has no {name}"):
        load_trained(copy)


def test_a_later_format_asks_for_an_upgrade(copy):
    config = json.loads((copy / "config.json").read_text())
    (copy / "config.json").write_text(json.dumps(config | {"format_version": 99}))
    with pytest.raises(InputError, match="Upgrade"):
        load_trained(copy)


@pytest.mark.parametrize("name", ["model.safetensors", "tokenizer.json"])
def test_one_changed_bit_is_reported_as_damage(copy, name):
    stored = bytearray((copy / name).read_bytes())
    stored[-5 if name == "model.safetensors" else stored.rindex(b"5")] ^= 1
    (copy / name).write_bytes(stored)
    with pytest.raises(InputError, match=f"damaged .{name} has changed"):
        load_trained(copy)


def test_overwriting_keeps_the_users_other_files(saved, copy):
    (copy / "thesis.tex").write_text("mine")
    saved[0].save(copy, overwrite=True)
    assert (copy / "thesis.tex").read_text() == "mine"
    assert load_trained(copy).version == saved[0].version


def test_only_a_hugging_face_id_reaches_for_the_network(saved, tmp_path, monkeypatch):
    asked = []
    monkeypatch.setattr(
        "huggingface_hub.snapshot_download", lambda name, **_: asked.append(name) or saved[1]
    )
    monkeypatch.chdir(tmp_path)
    (tmp_path / "runs").mkdir()
    for slip in ("tunde", "runs/tunde", "./other/tunde"):
        with pytest.raises(InputError, match="There is no model"):
            load_trained(slip)
    assert load_trained("owner/name").version == saved[0].version
    assert asked == ["owner/name"]


def test_an_absent_device_is_named():
    with pytest.raises(InputError, match="no device 'cuda:99'"):
        load_trained("pulse-open", "cuda:99")
