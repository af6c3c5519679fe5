"""The open demo, against YAIB's own harmonisation of it."""

import polars as pl
import pytest

from pulse_interop.schemas.variables import variables

# ricu's ranges, outside which YAIB discards a value.
RANGES = {
    **{"alb": (0, 6), "be": (-25, 25), "bicar": (5, 50), "bili": (0, 100), "bili_dir": (0, 50)},
    **{"bun": (0, 200), "ca": (4, 20), "cai": (0.5, 2), "cl": (80, 130), "crea": (0, 15)},
    **{"dbp": (0, 200), "fgn": (0, 1500), "fio2": (21, 100), "glu": (0, 1000), "hgb": (4, 18)},
    **{"hr": (0, 300), "k": (0, 10), "lact": (0, 50), "map": (0, 250), "mchc": (20, 50)},
    **{"mcv": (50, 150), "mg": (0.5, 5), "na": (110, 165), "o2sat": (50, 100), "pco2": (10, 150)},
    **{"ph": (6.8, 8), "phos": (0, 40), "plt": (5, 1200), "po2": (40, 600), "resp": (0, 120)},
    **{"sbp": (0, 300), "temp": (32, 42), "urine": (0, 2000)},
}
YAIB_ITEMS = (
    r"^eicu/(vital.*|lab/.*|nursecharting/Temperature|respiratorycharting/FiO2"
    r"|intakeoutput/.*\|(Urine|URINE CATHETER|(?i:.*catheter.*output.*|.*output.*catheter.*)))$"
)
NOT_YAIB_LABS = ["eicu/lab/HCO3", "eicu/lab/CRP-hs"]


def hourly_cells(dataset, folder):
    """Return each of YAIB's cells as `value`, and the dataset's as `ours`."""
    columns = ["stay_id", "event", "code", "offset", "value"]
    events = pl.concat(pl.DataFrame(shard) for shard in dataset.shards(columns, encoded=True))
    codes = events["code"].unique().cast(str)
    codes = codes.filter(codes.str.contains(YAIB_ITEMS) & ~codes.is_in(NOT_YAIB_LABS))
    minute = (pl.col("offset") * 1440).round()
    low, high = (
        pl.col("event").replace_strict(
            {name: float(ends[side]) for name, ends in RANGES.items()},
            default=pl.col("value"),
            return_dtype=pl.Float64,
        )
        for side in (0, 1)
    )
    ours = (
        events.filter(pl.col("code").is_in(codes.to_list()), minute.is_between(-59, 25 * 60 - 1))
        .with_columns(pl.col("stay_id", "event").cast(str), hour=(minute / 60).cast(int))
        .filter(pl.col("value").is_between(low, high))
        .group_by("stay_id", "event", "hour")
        .agg(total=pl.col("value").sum(), median=pl.col("value").median())
        .with_columns(ours=pl.when(event="urine").then("total").otherwise("median"))
    )
    theirs = (
        pl.read_parquet(folder / "dyn.parquet")
        .with_columns(pl.col("stay_id").cast(str), hour=pl.col("time").dt.total_hours())
        .drop("time")
        .unpivot(index=["stay_id", "hour"], variable_name="event")
        .drop_nulls("value")
    )
    return theirs.join(ours, on=["stay_id", "event", "hour"], how="left")


def within(tolerance):
    return ((pl.col("ours") - pl.col("value")).abs() <= tolerance + 1e-9).fill_null(False)


@pytest.fixture(scope="module")
def cells(demo, open_data):
    return hourly_cells(demo("eicu"), open_data / "eicu-demo-yaib" / "mortality24")


def test_the_demo_has_its_stays_sites_and_deaths(demo):
    stays = demo("eicu").stays()
    assert (len(stays), stays["patient_id"].nunique(), stays["site"].nunique()) == (2520, 1841, 186)
    assert (stays["died_in_icu"].sum(), stays["died_in_hospital"].sum()) == (126, 217)


def test_every_variable_of_yaib_and_of_the_labels_is_found(demo):
    audit = demo("eicu").audit()
    found = set(audit.loc[audit["reason"].isna(), "variable"])
    assert set(variables()) - found - {"culture", "sepsis_onset"} == {
        "icu_type",
        "tx_cryo",
        "urine_rate",
        "vaso_other",
    }


def test_at_least_98_percent_of_yaibs_cells_agree(cells):
    """With `-s` this prints the table in the docs."""
    report = cells.group_by("event").agg(cells=pl.len(), agree=within(0.01).sum()).sort("event")
    print(report.write_csv())
    assert report.height == 48
    assert report["agree"].sum() / cells.height >= 0.98
    lagging = report.filter(pl.col("agree") < 0.98 * pl.col("cells"))
    assert lagging["event"].to_list() == ["crp", "mg", "temp"]


def test_the_lagging_variables_differ_by_the_documented_causes(cells):
    def ratios(variable):
        differing = cells.filter(~within(0.01), event=variable)
        return set((differing["ours"] / differing["value"]).round(2))

    assert ratios("crp") == {0.1}
    # Multiplied by 1.215 where ricu divides.
    assert ratios("mg") == {1.48}
    # YAIB averages each temperature with its rounded twin on the other scale.
    assert cells.filter(event="temp").select(within(0.05).mean()).item() > 0.99
