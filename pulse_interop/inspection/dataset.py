"""Everything that `inspect` reports about a dataset."""

from collections import Counter, defaultdict
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pulse_interop.harmonize.units import conversion
from pulse_interop.inspection.answers import answers_by_code
from pulse_interop.inspection.codes import Code, source_codes
from pulse_interop.inspection.counts import count_events
from pulse_interop.inspection.draft import Unmapped, draft_table, unmapped_codes
from pulse_interop.inspection.findings import Finding, findings
from pulse_interop.inspection.notation import number
from pulse_interop.inspection.outcomes import CohortFlow, Prevalence, prevalences
from pulse_interop.inspection.profile import Profile, profile
from pulse_interop.inspection.reference import Reference, references
from pulse_interop.inspection.suppression import MIN_CELL_SIZE, share
from pulse_interop.schemas.dataset import Dataset
from pulse_interop.schemas.manifest import Manifest
from pulse_interop.tasks.labels import Labels


@dataclass(frozen=True)
class VariableSummary:
    reference: Reference
    kept: Profile
    codes: list[Code]

    @property
    def units(self) -> list[tuple[str | None, str, int]]:
        """The units that may be shown, each with its conversion and rows."""
        rows: Counter[str | None] = Counter()
        for code in self.codes:
            rows.update({written: unit.rows for written, unit in code.units.items()})
        shown = {written for code in self.codes for written in code.reportable_units}
        return [
            (written, self._conversion(written), count)
            for written, count in rows.most_common()
            if written in shown
        ]

    def _conversion(self, written: str | None) -> str:
        variable = self.reference.variable
        scale = conversion(variable, written)
        if scale is None:
            return "not converted" if written or not variable.is_treatment else ""
        steps = (
            f"× {number(scale.factor)}" if scale.factor != 1 else "",
            f"{'+' if scale.shift > 0 else '–'} {number(abs(scale.shift))}" if scale.shift else "",
            "÷ weight" if scale.per_weight else "",
        )
        return " ".join(filter(None, steps))


@dataclass(frozen=True)
class AuditTotal:
    """Rows dropped for one reason, or kept with one change."""

    table: str
    reason: str
    dropped: bool
    by_variable: Counter[str | None]

    @property
    def rows(self) -> int:
        return self.by_variable.total()


@dataclass(frozen=True, repr=False)
class Inspection:
    """What `inspect` found."""

    manifest: Manifest
    hours: float
    findings: list[Finding]
    patients: dict[str, str]
    cohort: CohortFlow
    tasks: list[Prevalence]
    unavailable: dict[str, str]
    variables: list[VariableSummary]
    losses: list[AuditTotal]
    unmapped: list[Unmapped]

    @property
    def draft(self) -> pa.Table:
        """The draft mapping: the unmapped codes, most frequent first, with their answers."""
        return draft_table(self.unmapped)

    def __repr__(self) -> str:
        lines = (f"  {found.level}: {found.title}" for found in self.findings)
        return "\n".join([f"Inspection of {self.manifest.source}", *lines])


def inspect_dataset(dataset: Dataset, labels: Labels, hours: float) -> Inspection:
    counts = count_events(dataset)
    profiles = profile(counts)
    codes = source_codes(dataset.audit_table, profiles)
    unmapped = unmapped_codes(codes, answers_by_code(counts))
    cohort = CohortFlow(dataset.stay_table.num_rows, labels.attrition)
    by_variable = defaultdict(list)
    for code in codes:
        by_variable[code.variable].append(code)
    variables = [
        VariableSummary(reference, profiles.by_event.get(name, Profile()), by_variable[name])
        for name, reference in references().items()
    ]
    return Inspection(
        dataset.manifest,
        hours,
        findings(codes, unmapped, cohort),
        _patients(dataset.stay_table),
        cohort,
        prevalences(labels.table),
        labels.unavailable,
        sorted(variables, key=lambda summary: -summary.kept.stays),
        _audit_totals(dataset.audit_table),
        unmapped,
    )


def _patients(stays: pa.Table) -> dict[str, str]:
    facts = {}
    for name, column in (("Age, years", "age"), ("ICU stay, days", "los")):
        known = stays[column].drop_null().to_numpy()
        if len(known) >= MIN_CELL_SIZE:
            low, median, high = map(number, np.quantile(known, [0.25, 0.5, 0.75]).round(1))
            facts[name] = f"{median} ({low} to {high})"
    marks = {
        "Female": pc.equal(stays["sex"], "female"),
        "Died in the ICU": stays["died_in_icu"],
        "Died in hospital": stays["died_in_hospital"],
    }
    for name, marked in marks.items():
        if known := pc.count(marked).as_py():
            facts[name] = share(pc.sum(marked).as_py(), known)
    if sites := pc.count_distinct(stays["site"]).as_py():
        facts["Sites"] = f"{sites:,}"
    return facts


def _audit_totals(audit: pa.Table) -> list[AuditTotal]:
    totals = audit.group_by(["table", "reason", "note", "variable"], use_threads=False)
    losses: dict[tuple[str, str, bool], AuditTotal] = {}
    for entry in totals.aggregate([("rows", "sum")]).to_pylist():
        if reason := entry["reason"] or entry["note"]:
            key = (entry["table"], reason, bool(entry["reason"]))
            loss = losses.setdefault(key, AuditTotal(*key, Counter()))
            loss.by_variable[entry["variable"]] += entry["rows_sum"]
    return sorted(losses.values(), key=lambda loss: (not loss.dropped, -loss.rows))
