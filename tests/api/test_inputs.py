"""A model keeps how its data was read, and reads the same source so again."""

import pandas as pd
import pytest
from typer.testing import CliRunner

import pulse_interop as pi
from pulse_interop.cli import app
from tests.training.judged import QUICK, hospital

# The demo's concepts for the systolic and diastolic pressures, given each other's meaning.
MAPPING = "code,variable,unit\n{sbp},dbp,mmHg\n{dbp},sbp,mmHg\n"


def run(*command):
    result = CliRunner().invoke(app, list(map(str, command)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.output


def test_a_model_tuned_on_postgresql_applies_its_mapping_unasked(
    postgres, open_data, demo, tmp_path
):
    postgres.load(open_data / "mimic-iv-omop-demo/csv", "kept_mapping")
    commonest = demo("omop").audit().sort_values("rows").groupby("variable")["code"].last()
    mapping, model = tmp_path / "mapping.csv", tmp_path / "model"
    mapping.write_text(MAPPING.format(**commonest))
    source = ["--source", "omop", postgres.url, "--set", "schema=kept_mapping"]
    training = ["--mapping", mapping, "--set", "lab_delay=300", "--epochs", 1]
    run("finetune", *source, *training, "--out", model)

    def predict(*flags):
        out = tmp_path / "risks.csv"
        return run("predict", model, *source, *flags, "--out", out, "--overwrite"), pd.read_csv(out)

    printed, unasked = predict()
    assert "as when model was trained: its mapping of 2 codes, lab_delay=300" in printed
    pd.testing.assert_frame_equal(
        unasked, predict("--mapping", mapping, "--set", "lab_delay=300")[1]
    )
    assert not unasked.equals(predict("--mapping", "none")[1])
    stored = (model / "training.json").read_text()
    assert not any(text in stored for text in ("kept_mapping", postgres.password, "127.0.0.1"))


@pytest.fixture(scope="module")
def mapped(tmp_path_factory):
    """Tables that call the heart rate by a name of their own, and a model that has learned it."""
    mapping = tmp_path_factory.mktemp("mapped") / "mapping.csv"
    mapping.write_text("code,variable\nPuls (Bett 4),hr\n")
    events = hospital(60).events()[["stay_id", "offset", "event", "value", "unit"]]
    events = events.rename(columns={"event": "code"}).replace({"hr": "Puls (Bett 4)"})
    tables = {"stays": hospital(60).stays(), "events": events}
    dataset = pi.convert("table", tables, mapping=mapping)
    out = mapping.with_name("model")
    pi.finetune(dataset, out, preset="tiny", epochs=1, hours=24, cohort="all", settings=QUICK)
    return tables, dataset, out


def test_the_kept_mapping_holds_no_code_in_clear_and_serves_fine_tuning_too(mapped):
    tables, dataset, folder = mapped
    assert "Bett" not in "".join(file.read_text() for file in folder.glob("*.json"))
    model = pi.load_model(folder)
    pd.testing.assert_frame_equal(model.predict(tables, source="table"), model.predict(dataset))
    again = pi.finetune(tables, source="table", start=model, epochs=1, hours=24, cohort="all")
    assert again.trained.reading("table") == model.trained.reading("table")


def test_a_dataset_whose_mapping_was_forgotten_is_refused(mapped):
    tables, _, folder = mapped
    model, forgotten = pi.load_model(folder), pi.convert("table", tables)
    with pytest.raises(pi.InputError, match="converted with none"):
        model.predict(forgotten)
    assert len(model.predict(forgotten, mapping="none")) == 60
