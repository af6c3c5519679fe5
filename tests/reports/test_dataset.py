import html
import re
import stat
from dataclasses import replace

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from typer.testing import CliRunner

import pulse_interop as pi
from pulse_interop.cli import app
from pulse_interop.inspection.counts import count_events
from pulse_interop.inspection.outcomes import CohortFlow, Prevalence
from pulse_interop.inspection.profile import profile
from pulse_interop.reports.charts import histogram
from tests.inspection import site

SCRIPT = "<script>alert(1)</script><img src=x.png>"


def test_profiles_over_shards_equal_those_of_the_whole_table(tmp_path):
    dataset = site.convert(tmp_path)
    whole = pa.concat_tables(dataset.shards())
    early = pc.field("stay_id").isin(dataset.stay_table["stay_id"][:20].to_pylist())
    shards = [whole.filter(early), whole.slice(0, 0), whole.filter(~early)]
    events = dataset.events(variables=["hr"])
    found = profile(count_events(replace(dataset, event_shards=shards))).by_event["hr"]
    assert (found.events, found.stays) == (len(events), events["stay_id"].nunique())
    assert found.quartiles == pytest.approx(events["value"].quantile([0.25, 0.5, 0.75]), rel=0.005)


def test_a_histogram_shows_neither_an_extreme_nor_a_bar_of_few_values():
    drawn = histogram(np.array([1.0, 2, 3, 4, 97]), np.array([100, 400, 9, 200, 1]))
    assert (drawn.axis.low, drawn.axis.high) == (0.5, 4.5)
    assert drawn.heights == [0.25, 1, 0, 0.5]


def test_a_small_count_cannot_be_worked_out_from_its_neighbours():
    flow = CohortFlow(140, {"age": 3, "short": 20})
    assert [flow.written(left) for _, _, left in flow.steps()] == ["about 140", "about 120"]
    classes = Prevalence("sofa", 100, {"0": 60, "1": 25, "2": 12, "3": 3}, exclusive=True)
    assert classes.shares() == {"0": "60%", "1": "25%", "2": "–", "3": "–"}
    assert Prevalence("death", 100, {"": 97}, exclusive=False).summary() == "all but <10"


def test_losses_and_gaps_are_named(tmp_path):
    is_code = pl.col("code").eq
    inspection = pi.inspect(
        site.convert(
            tmp_path,
            pl.when(~is_code("site/crea")).then("unit").alias("unit"),
            pl.when(~is_code("site/lact")).then("value").alias("value"),
        ),
        cohort="min_age=99",
    )
    titles = "\n".join(finding.title for finding in inspection.findings)
    assert re.search(r"\(crea\) lost (\S+) of \1 rows to their unit", titles)
    assert re.search(r"\(lact\) has no number in (\S+) of \1 rows", titles)
    assert "The cohort is empty" in titles
    assert "No events for crea." in inspection.html()


def test_the_page_works_offline_and_holds_no_ids_free_text_or_small_counts(tmp_path, shown):
    extras = [
        site.extra("site/" + SCRIPT, label=SCRIPT + "=1+1", value=1.0, unit=SCRIPT, text="Mr Doe"),
        *[site.extra("site/Jane Roe's own", 1, label="Jane Roe", value=1.0)] * 50,
        site.extra("site/tnt", 3, value=0.777, unit="ng/mL"),
    ]
    dataset = site.convert(tmp_path, site.scaled("crea", 88.4), extras=extras)
    pi.inspect(dataset, tmp_path / "report.html")
    page = shown(tmp_path / "report.html")

    assert "(crea) may be in the wrong unit" in page.locator(".finding").first.inner_text()
    assert SCRIPT + "=1+1" in page.locator("#unmapped").inner_text()
    assert page.locator("script, img").count() == 0
    assert page.locator("#variable-hr svg").bounding_box()["width"] > 100
    assert page.locator("#variable-tnt td").all_inner_texts()[:3] == ["–", "<10", "–"]
    assert not re.search(f"{site.STAY_MARK}|{site.PATIENT_MARK}|Doe|Roe|0.777", page.content())
    counts = page.locator("#cohort .card:first-child td, #dropped td.number").all_inner_texts()
    assert not [count for count in counts if re.fullmatch("[1-9]", count)]
    assert page.evaluate("document.documentElement.scrollWidth") <= 1200


@pytest.mark.parametrize(("source", "stays"), [("eicu", "2,520"), ("p12", "12,000")])
def test_a_demos_page_opens_in_a_browser(demo, tmp_path, shown, source, stays):
    pi.inspect(demo(source), tmp_path / "page.html", tasks="mortality_hospital")
    page = shown(tmp_path / "page.html")
    assert page.locator(".figures dd").first.inner_text() == stays
    assert page.locator("svg.histogram").count() >= 30


def test_a_dataset_of_one_patient_or_no_events_still_has_a_page(tmp_path):
    in_notebook = pi.inspect(site.convert(tmp_path, patients=1))._repr_html_()
    assert "<dd>&lt;10</dd>" in html.unescape(in_notebook)
    nowhere = pl.lit("elsewhere").alias("stay_id")
    assert "not of an ICU stay" in pi.inspect(site.convert(tmp_path, nowhere)).html()


def test_the_command_prints_the_alarm_first_and_never_replaces_an_edited_draft(tmp_path):
    extras = [site.extra("site/x", label="[red]Pulse", value=80.0)]
    site.convert(tmp_path, site.scaled("hgb", 10), extras=extras, out=tmp_path / "dataset")
    command = ["inspect", str(tmp_path / "dataset"), "--out", str(tmp_path / "report.html")]
    printed = CliRunner().invoke(app, command, catch_exceptions=False).output
    assert re.search(r"(Alarm|Warning|Note): .*", printed)[0].startswith("Alarm: Haemoglobin")
    assert "[red]Pulse" in printed
    assert stat.S_IMODE((tmp_path / "report.html").stat().st_mode) == 0o600

    CliRunner().invoke(app, command, catch_exceptions=False)
    assert not (tmp_path / "report-mapping-2.csv").exists()
    (tmp_path / "report-mapping.csv").write_text("a day's work")
    assert "report-mapping-2.csv" in CliRunner().invoke(app, command).output
    assert (tmp_path / "report-mapping.csv").read_text() == "a day's work"


@pytest.mark.parametrize("name", ["thesis.html", "stays.parquet"])
def test_a_file_that_is_not_a_report_is_not_replaced(tmp_path, name):
    (tmp_path / name).write_text("mine")
    with pytest.raises(pi.InputError, match=name):
        pi.inspect(site.convert(tmp_path), tmp_path / name)
    assert (tmp_path / name).read_text() == "mine"
