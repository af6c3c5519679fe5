"""Which of CLIF's tables are read."""

from collections.abc import Collection, Iterable, Sequence
from typing import Final

import pyarrow as pa

from pulse_interop.adapters.clif import measurements, stays, treatments
from pulse_interop.adapters.clif.categories import MAPPING
from pulse_interop.adapters.contract import Frame, VisitOptions
from pulse_interop.adapters.tabular import TabularAdapter, TabularOptions
from pulse_interop.schemas.events import KINDS
from pulse_interop.schemas.stays import OUTCOMES

_INFUSIONS: Final = "medication_admin_continuous"
# Largest first.
_READERS: Final = {
    "vitals": measurements.vitals,
    "patient_assessments": measurements.assessments,
    "labs": measurements.labs,
    _INFUSIONS: treatments.infusions,
    "respiratory_support": treatments.respiratory_support,
    "medication_admin_intermittent": treatments.doses,
    "output": measurements.outputs,
    "microbiology_culture": treatments.cultures,
    "transfusion": treatments.transfusions,
}


class ClifOptions(VisitOptions, TabularOptions):
    """CLIF fixes its vocabulary, so it has no options of its own."""


class Clif(TabularAdapter[ClifOptions]):
    """CLIF 2.1 or 3.0: its folder of Parquet or CSV files, or a database."""

    name = "clif"
    options_type = ClifOptions
    mappings = (MAPPING,)
    kinds = KINDS

    def stays(self) -> pa.Table:
        held = {
            "follow_up_offset": self.options.follow_up_days is not None,
            "diagnoses": self._has("hospital_diagnosis"),
        }
        self.outcomes = [outcome for outcome in OUTCOMES if held.get(outcome, True)]
        names = map(self._named, ("adt", "hospitalization", "patient"))
        return stays.icu_visits(self.tables, *names)

    def deaths(self) -> pa.Table:
        return stays.deaths(self.tables, self._named("patient"))

    def diagnoses(self) -> pa.Table | None:
        if not self._has("hospital_diagnosis"):
            return None
        return stays.diagnoses(self.tables, self._named("hospital_diagnosis"))

    def event_tables(self) -> Sequence[str]:
        # Without vital signs there is nothing to predict from, so their absence is an error.
        return [self._named(table) for table in _READERS if table == "vitals" or self._has(table)]

    def other_tables(self) -> Collection[str]:
        others = ("adt", "hospitalization", "patient", "hospital_diagnosis", *_READERS)
        return sorted(set(map(self._named, others)) - set(self.event_tables()))

    def needs_whole(self, table: str) -> bool:
        return table.removeprefix("clif_") in (_INFUSIONS, "patient_assessments")

    def table_records(self, table: str, part: str) -> Iterable[Frame]:
        return _READERS[table.removeprefix("clif_")](self.tables, table, part)

    def _named(self, table: str) -> str:
        """CLIF's files are named clif_TABLE, and a database's tables often have no prefix."""
        return table if "adt" in self.tables.names() else f"clif_{table}"

    def _has(self, table: str) -> bool:
        return self._named(table) in self.tables.names()
