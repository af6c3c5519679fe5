import re

import pyarrow.parquet as pq
from typer.testing import CliRunner

from pulse_interop.cli import app


def test_labels_prints_the_attrition_and_each_tasks_prevalence_or_reason(demo, tmp_path):
    out = tmp_path / "labels.parquet"
    tasks = "mortality_hospital,sofa_liver,phenotype,mortality_30d"
    command = ["labels", str(demo("eicu").path), "--out", str(out), "--tasks", tasks]
    printed = re.sub(r"\s+", " ", CliRunner().invoke(app, command, catch_exceptions=False).output)

    stays = demo("eicu").stays().set_index("stay_id")
    died_first = stays["died_in_icu"].fillna(False) | (stays["death_offset"] < 1)
    short = ((stays["los"] < 1) & ~(stays["age"] < 18) & ~died_first).sum()
    died = stays.loc[pq.read_table(out)["stay_id"].to_pylist(), "died_in_hospital"]
    assert f"in the dataset 2,520 removed: age under 18 {(stays['age'] < 18).sum()}" in printed
    assert f"removed: under 24 h in the ICU {short}" in printed
    assert f"mortality_hospital {died.count():,} {died.mean():.1%}" in printed
    assert re.search(r"sofa_liver [\d,]+ 0: 9\d\.\d% 1:", printed)
    assert "mortality_30d 0 unavailable: no follow-up after discharge is stated" in printed
    assert pq.read_schema(out).names == ["stay_id", "mortality_hospital", "sofa_liver", "phenotype"]
    assert out.stat().st_mode & 0o077 == 0
