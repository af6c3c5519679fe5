import json
import runpy
import tomllib
from pathlib import Path

import jsonschema
import pytest

from tests.tasks.worked import dataset

ROOT = Path(__file__).parents[1]


def is_valid(name, document):
    schema = json.loads((ROOT / "schemas" / f"{name}.schema.json").read_text())
    jsonschema.Draft202012Validator.check_schema(schema)
    return jsonschema.Draft202012Validator(schema).is_valid(document)


def test_the_published_schemas_are_those_of_the_code():
    generate = runpy.run_path(str(ROOT / "schemas" / "generate.py"))
    for name, kind in generate["FILES"].items():
        current = (ROOT / "schemas" / name).read_text() == generate["schema_text"](kind)
        assert current, f"{name} is out of date: run python schemas/generate.py"


def test_the_products_own_files_pass_them():
    package = ROOT / "pulse_interop"
    assert is_valid("tasks", tomllib.loads((package / "tasks/paper.toml").read_text()))
    assert is_valid("tasks", tomllib.loads((package / "tasks/hourly.toml").read_text()))
    assert is_valid("dataset", json.loads(dataset().manifest.to_json()))
    for preset in tomllib.loads((package / "training/presets.toml").read_text()).values():
        preset.pop("like", None)
        assert is_valid("training", preset)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("tasks", "tasks.own = { window = 0, when.variable = 'hr' }"),
        ("tasks", "tasks.own = { window = 8, when.varaible = 'hr' }"),
        ("training", "finetune.epochs = 0"),
        ("training", "finetune.epoch = 3"),
    ],
)
def test_a_wrong_file_fails_them(name, text):
    assert not is_valid(name, tomllib.loads(text))
