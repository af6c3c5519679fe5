"""Which tables and columns a site's data is in."""

from collections.abc import Collection, Iterable
from typing import Any, Final, Literal

from pydantic import Field

from pulse_interop.adapters.contract import RAW_RECORDS, RAW_STAYS, ClockOptions, Meaningful
from pulse_interop.adapters.tabular import TabularOptions
from pulse_interop.tables.header import loosely

OFFSETS_PER_DAY: Final = {"days": 1, "hours": 24, "minutes": 1440, "seconds": 86_400}


def _column(holding: str) -> Any:
    return Field(None, description=f"The column of {holding}, if it has another name")


class TableOptions(ClockOptions, TabularOptions):
    stays: str = Field("stays", description="The table or file with one row for each ICU stay")
    events: tuple[str, ...] = Field(("events",), description="The tables or files of events")
    variables: Meaningful[tuple[str, ...]] = Field(
        (), description="The columns of a wide table to read, if not all"
    )
    offset_unit: Meaningful[Literal["days", "hours", "minutes", "seconds"]] = Field(
        "days", description="What the events' offsets count: days, hours, minutes or seconds"
    )
    los_unit: Meaningful[Literal["days", "hours", "minutes", "seconds"]] = Field(
        "days", description="What los and the stays' offsets count: days, hours, minutes or seconds"
    )
    readmissions: Meaningful[bool] = Field(
        False, description="Whether every later ICU stay of these patients is in the stays table"
    )

    stay_id: Meaningful[str | None] = _column("ICU stay ids")
    patient_id: Meaningful[str | None] = _column("patient ids")
    hospital_stay_id: Meaningful[str | None] = _column("hospital stay ids")
    site: Meaningful[str | None] = _column("hospitals or units")
    age: Meaningful[str | None] = _column("ages in years")
    sex: Meaningful[str | None] = _column("sex")
    admitted_at: Meaningful[str | None] = _column("ICU admission times")
    discharged_at: Meaningful[str | None] = _column("ICU discharge times")
    died_in_icu: Meaningful[str | None] = _column("ICU death flags")
    died_in_hospital: Meaningful[str | None] = _column("hospital death flags")
    died_at: Meaningful[str | None] = _column("times of death")
    hospital_admitted_at: Meaningful[str | None] = _column("hospital admission times")
    hospital_discharged_at: Meaningful[str | None] = _column("hospital discharge times")
    hospital_destination: Meaningful[str | None] = _column("destinations after the hospital")
    time: Meaningful[str | None] = _column("event times")
    offset: Meaningful[str | None] = _column("event offsets from ICU admission")
    known_time: Meaningful[str | None] = _column("times when results were released")
    end_time: Meaningful[str | None] = _column("times when infusions or procedures ended")
    code: Meaningful[str | None] = _column("event codes")
    value: Meaningful[str | None] = _column("values")
    unit: Meaningful[str | None] = _column("units")
    status: Meaningful[str | None] = _column("statuses, such as cancelled")
    specimen: Meaningful[str | None] = _column("specimens or body sites")

    def renamed(self) -> dict[str, str]:
        """Give the site's name for each column that it named."""
        fields = (*RAW_STAYS.names, *RAW_RECORDS.names)
        return {name: given for name in fields if (given := getattr(self, name, None))}

    def find(self, fields: Iterable[str], columns: Collection[str]) -> dict[str, str]:
        """Give the column that holds each field, of those that are there."""
        present = {loosely(column): column for column in columns}
        renamed = {field: loosely(name) for field, name in self.renamed().items()}
        # A column that was named for one field is not also the field of its own name.
        free = {key: column for key, column in present.items() if key not in renamed.values()}
        found = {field: present.get(renamed.get(field, "")) or free.get(field) for field in fields}
        return {field: column for field, column in found.items() if column}
