"""The PhysioNet 2019 challenge: one file a stay, one row an hour, one column a variable."""

from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

import polars as pl

from pulse_interop import InputError
from pulse_interop.adapters import Adapter, Options, hookimpl
from pulse_interop.tables import archive_members

# SepsisLabel turns on this many hours before sepsis does.
SEPSIS_WARNING = 6
NOT_MEASUREMENTS = [
    "stay_id",
    "ICULOS",
    "Age",
    "Gender",
    "Unit1",
    "Unit2",
    "HospAdmTime",
    "SepsisLabel",
]


class P19(Adapter[Options]):
    """PhysioNet 2019 challenge: a folder of .psv files, or an archive of one."""

    name = "p19"
    mappings = (Path(__file__).with_name("mapping.csv"),)
    kinds = ("chart", "lab", "procedure")

    @cached_property
    def hours(self) -> pl.DataFrame:
        headers, rows = set(), []
        for name, file in archive_members(self.location):
            if name.endswith(".psv"):
                headers.add(b"stay_id|" + file.readline().strip())
                rows += [b"%s|%s" % (Path(name).stem.encode(), row) for row in file.read().split()]
        if len(headers) != 1:
            raise InputError(f"{self.location} must hold .psv files, all with the same header.")
        header = headers.pop()
        types = dict.fromkeys(header.decode().split("|"), pl.Float64) | {"stay_id": pl.String}
        try:
            return pl.read_csv(b"\n".join([header, *rows]), separator="|", schema=types)
        except pl.exceptions.PolarsError as error:
            raise InputError(f"{self.location} holds a damaged .psv file: {error}") from error

    def stays(self) -> pl.DataFrame:
        return self.hours.group_by("stay_id").agg(
            # Ages over 89 are written as 100.
            age=pl.first("Age").clip(upper_bound=90),
            sex=pl.first("Gender").replace_strict({0: "female", 1: "male"}),
            hospital_admission_offset=pl.first("HospAdmTime") / 24,
            # Records are cut short, so their length is not the length of stay.
            observed_until=pl.max("ICULOS") / 24,
        )

    def records(self, part: str) -> Iterator[pl.DataFrame]:
        for column in self.hours.drop(NOT_MEASUREMENTS).columns:
            value, code = pl.col(column), pl.lit(f"p19/{column}")
            if column == "Calcium":
                # It mixes total calcium with ionised calcium in mmol/L and in mg/dL.
                code += value.cut([2.5, 6], labels=["/ionised", "/unclear", ""]).cast(pl.String)
            yield self.hours.filter(value.is_not_nan()).select(
                "stay_id", offset=pl.col("ICULOS") / 24, code=code, value=value
            )
        # Unit1 marks a medical ICU and Unit2 a surgical one, which `icu_type` numbers 3 and 4.
        units = self.hours.group_by("stay_id").agg(value=3 + pl.first("Unit2"))
        yield units.filter(pl.col("value").is_not_nan()).with_columns(
            offset=0.0, code=pl.lit("p19/Unit")
        )
        yield (
            self.hours.filter(pl.col("SepsisLabel") == 1)
            .group_by("stay_id")
            .agg(
                offset=(pl.min("ICULOS") + SEPSIS_WARNING) / 24,
                # The onset was decided in hindsight, so no prediction in the record may know it.
                known_offset=(pl.max("ICULOS") + SEPSIS_WARNING + 1) / 24,
                code=pl.lit("p19/SepsisLabel"),
            )
        )


@hookimpl
def pulse_interop_adapter() -> type[P19]:
    return P19
