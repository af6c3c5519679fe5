"""The synthetic hospital under local codes, with rows that a test can spoil or add."""

from functools import cache

import polars as pl

import pulse_interop as pi
from pulse_interop.adapters import Adapter
from pulse_interop.schemas.variables import variables
from pulse_interop.testing.hospital import synthetic_hospital

# Ids that appear in no count or measurement, so that a page can be searched for them.
STAY_MARK, PATIENT_MARK = "stay#", "patient#"


class Site(Adapter):
    name = "site"
    outcomes = ("los", "died_in_hospital", "died_in_icu")
    kinds = ("chart", "lab", "input", "output", "procedure")
    synthetic = True

    def stays(self):
        return self.location["stays"]

    def records(self, part):
        yield self.location["records"]


@cache
def hospital(patients=60):
    made = synthetic_hospital(patients, seed=0)
    stay_id = pl.format(STAY_MARK + "{}", "stay_id").alias("stay_id")
    stays = made.stays.select(
        stay_id,
        pl.format(PATIENT_MARK + "{}", "patient_id").alias("patient_id"),
        *("age", "sex", "admitted_at", "discharged_at", "died_in_icu", "died_in_hospital"),
    )
    units = {name: variable.unit for name, variable in variables().items()}
    records = made.events.select(
        stay_id,
        *("time", "kind", "value"),
        code="site/" + pl.col("variable"),
        unit=pl.col("variable").replace_strict(units),
    )
    return stays, records


def scaled(name, factor, where=True):
    """An expression that multiplies one variable's values, and leaves their unit."""
    chosen = (pl.col("code") == f"site/{name}") & where
    return (pl.col("value") * pl.when(chosen).then(factor).otherwise(1)).alias("value")


def extra(code, stays=30, **columns):
    """One row of `code` at admission for each of the first `stays` stays."""
    constants = {name: pl.lit(value) for name, value in {"code": code, **columns}.items()}
    return hospital()[0].head(stays).select("stay_id", time="admitted_at", **constants)


def convert(folder, *changes, extras=(), rows=(), patients=60, **options):
    """Convert the hospital after `changes`, with every code mapped but those of `extras`."""
    stays, records = hospital(patients)
    records = pl.concat([records.with_columns(*changes), *extras], how="diagonal_relaxed")
    mapping = folder / "site.csv"
    own = [row.split(",")[0] for row in rows]
    built_in = [f"site/{name},{name}," for name in variables() if f"site/{name}" not in own]
    mapping.write_text("\n".join(["code,variable,unit", *built_in, *rows]))
    adapter = type("MappedSite", (Site,), {"mappings": (mapping,)})
    return pi.convert(adapter, {"stays": stays, "records": records}, **options)
