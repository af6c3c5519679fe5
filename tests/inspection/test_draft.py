"""What the draft offers for results in words."""

import pandas as pd
import pytest

import pulse_interop as pi

PATIENTS = range(12)
STAYS = pd.DataFrame({"stay_id": PATIENTS, "age": 60, "los": 3})
EVENTS = pd.DataFrame(
    [
        row
        for stay in PATIENTS
        for row in (
            (stay, 0.1, "Blood pressure", f"{110 + stay}/{60 + stay}"),
            (stay, 0.1, "GCS eye opening", "Spontaneous"),
            (stay, 0.2, "GCS eye opening", "Wide" if stay else "Squints at her son Tom"),
            (stay, 0.3, "GCS eye opening", "Shut" if stay < 9 else "Spontaneous"),
        )
    ],
    columns=["stay_id", "offset", "code", "text"],
).assign(value=float("nan"))
TABLES = {"stays": STAYS, "events": EVENTS}


@pytest.fixture(scope="module")
def draft(tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    pi.inspect(pi.convert("table", TABLES), folder / "report.html")
    return folder / "report-mapping.csv"


def test_only_the_answers_that_ten_patients_have_are_shown(draft):
    rows = pd.read_csv(draft)
    assert rows["samples"].dropna().tolist() == ["Spontaneous | Wide"]
    assert rows["answer"].dropna().tolist() == ["Spontaneous", "Wide"]
    assert "Tom" not in draft.read_text()


def test_an_unedited_draft_changes_nothing(draft):
    unedited = pi.convert("table", TABLES, mapping=draft)
    assert unedited.events().equals(pi.convert("table", TABLES).events())


def test_accepting_the_suggestions_splits_the_pressure_and_scores_the_answers(draft, tmp_path):
    rows = pd.read_csv(draft).assign(variable=lambda rows: rows["suggestion"])
    rows.loc[rows["answer"] == "Wide", "number"] = 3
    rows.to_csv(tmp_path / "site.csv", index=False)
    events = pi.convert("table", TABLES, mapping=tmp_path / "site.csv").events()
    first = events[events["stay_id"] == "11"]
    assert first[["event", "value"]].values.tolist() == [
        *[["dbp", 71], ["egcs", 4], ["sbp", 121], ["egcs", 3], ["egcs", 4]]
    ]
