"""A code, unit or label is shown only if 10 patients have it."""

from dataclasses import replace

import pandas as pd
import pytest
from typer.testing import CliRunner

import pulse_interop as pi
from pulse_interop.cli import app
from pulse_interop.schemas.events import AUDIT

# One patient has 12 stays, and 20 others have one each.
STAYS = pd.DataFrame({"stay_id": range(32), "patient_id": [0] * 12 + list(range(1, 21)), "los": 3})
ONE, NINE, TEN, OTHERS = range(12), range(20), range(21), range(12, 32)
MAPPING = "code,variable\ntable/pulse of Roe,hr\ntable/potassium,k\n"


def rows(stays, code, value, unit=None, label=None, offset=0.1):
    fields = {"code": code, "value": value, "unit": unit, "label": label, "offset": offset}
    return [fields | {"stay_id": stay} for stay in stays]


EVENTS = [
    *rows(OTHERS, "crea", 1, "mg/dL"),
    *rows(NINE, "crea", 1, "see Roe", offset=0.2),
    *rows(TEN, "crea", 1, "furlongs", offset=0.3),
    *rows(ONE, "norepi_rate", 1, "as Roe likes"),
    *rows(ONE, "pulse of Roe", 9000),
    *rows(TEN, "potassium", 9000, "mmol/L"),
    *rows(ONE, "note on Roe", 1, offset=50),
    *rows(OTHERS, "local", 1, "widgets", "Widget count"),
    *rows([*ONE] * 3, "local", 1, "per Roe", "Roe's own", offset=0.2),
]


@pytest.fixture(scope="module")
def converted(tmp_path_factory):
    folder = tmp_path_factory.mktemp("codes")
    STAYS.to_csv(folder / "stays.csv", index=False)
    pd.DataFrame(EVENTS).to_csv(folder / "events.csv", index=False)
    mapping = tmp_path_factory.mktemp("mapping") / "mapping.csv"
    mapping.write_text(MAPPING)
    out = mapping.with_name("dataset")
    command = ["convert", "--source", "table", folder, "--mapping", mapping, "--out", out]
    return out, CliRunner().invoke(app, list(map(str, command)), catch_exceptions=False).output


def test_no_page_draft_or_summary_shows_what_under_10_patients_have(converted, tmp_path):
    dataset, summary = converted
    command = ["inspect", str(dataset), "--out", str(tmp_path / "report.html")]
    printed = CliRunner().invoke(app, command, catch_exceptions=False).output
    page, draft = ((tmp_path / name).read_text() for name in ("report.html", "report-mapping.csv"))
    assert "after the stay" in summary
    assert "Roe" not in summary + printed + page + draft
    assert "(hr) may be in the wrong unit" in page
    for common in ("furlongs", "table/potassium, written as mmol/L", "widgets", "Widget count"):
        assert common in page


def test_without_patient_counts_a_page_shows_only_what_the_kept_events_prove(converted):
    dataset = pi.open_dataset(converted[0])
    as_format_1 = replace(dataset, audit_table=dataset.audit_table.select(AUDIT.names))
    page = pi.inspect(as_format_1).html()
    assert "mg/dL<br>" in page.replace(" (20)", "")
    assert "table/local" in page
    assert "Roe" not in page
    assert "furlongs" not in page


def test_an_amount_has_quartiles_in_place_of_a_prevalence(converted):
    page = pi.inspect(converted[0], tasks="remaining_los", cohort="all").html()
    assert "median 48 (quartiles 48 to 48)" in page
