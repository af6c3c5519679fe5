import pytest

from pulse_interop import InputError
from pulse_interop.model.trained import load_trained
from pulse_interop.training.settings import load_settings

WRITTEN = 'preset = "paper"\nseed = 3\n\n[finetune]\nepochs = 2\nlearning_rate = 1e-3\n'


@pytest.mark.parametrize("saved", [WRITTEN, "\ufeff" + WRITTEN.replace("\n", "\r\n")])
def test_flags_lie_over_the_file_and_the_file_over_its_preset(tmp_path, saved):
    (tmp_path / "run.toml").write_bytes(saved.encode())
    settings = load_settings(None, tmp_path / "run.toml", {"finetune.epochs": 5})
    plan = settings.finetune
    assert (settings.seed, plan.epochs, plan.learning_rate) == (3, 5, 1e-3)
    assert plan.head_learning_rate == 2e-4


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("finetune.epoch", 3, "no setting finetune.epoch. Use one of: epochs"),
        ("finetune.epochs", 0, "whole number from 1 up"),
        ("finetune.epochs", 2.5, "whole number"),
        ("finetune.epochs", True, "whole number"),
        ("finetune.learning_rate", float("inf"), "a number"),
        ("finetune.label_fraction", 10, "from 0 to 1"),
        ("finetune", 3, "is a section"),
        ("tokens.without", "value,colour", "one of value, unit"),
        ("network.heads", 5, "multiple"),
        ("preset", "huge", "presets are: default, summaries, tiny, paper"),
    ],
)
def test_a_wrong_setting_is_named(key, value, message):
    with pytest.raises(InputError, match=message):
        load_settings(overrides={key: value})


@pytest.mark.parametrize("saved", [b"epochs: 3", WRITTEN.encode("utf-16"), b"epochs = 3"])
def test_a_wrong_file_is_named(tmp_path, saved):
    (tmp_path / "run.toml").write_bytes(saved)
    with pytest.raises(InputError, match=r"run\.toml"):
        load_settings(file=tmp_path / "run.toml")


@pytest.mark.parametrize("change", [{"preset": "paper"}, {"network.layers": 9}])
def test_a_trained_model_keeps_its_shape(change):
    with pytest.raises(InputError, match="--from scratch"):
        load_settings(overrides=change, start=load_trained("pulse-open"))
