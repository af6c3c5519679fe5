"""Each source code as the audit and the events describe it."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field

import pyarrow as pa

from pulse_interop.harmonize.audit import NOTES, REASONS, Fate
from pulse_interop.inspection.profile import Profile, Profiles
from pulse_interop.inspection.suppression import MIN_CELL_SIZE
from pulse_interop.schemas.dataset import PATIENT_COUNTS

_FATES = {text: fate for fate, text in (REASONS | NOTES).items()}
_DROPPED_IN_A_STAY = (Fate.NO_NUMBER, Fate.UNIT_UNCERTAIN, Fate.IMPOSSIBLE, Fate.REPEATED)


@dataclass
class RowCounts:
    """The rows of one code that lie in a stay and share a unit, or a label."""

    fates: Counter[Fate] = field(default_factory=Counter)
    # As the conversion counted them. The audit of format 1, or of a subset, does not say.
    patients: int = 0

    @property
    def rows(self) -> int:
        return self.fates.total()

    @property
    def kept(self) -> int:
        return self.rows - sum(self.fates[fate] for fate in _DROPPED_IN_A_STAY)

    @property
    def impossible(self) -> int:
        return self.fates[Fate.IMPOSSIBLE] + self.fates[Fate.VALUE_IMPOSSIBLE]

    @property
    def unconverted(self) -> int:
        return self.fates[Fate.UNIT_UNCERTAIN] + self.fates[Fate.VALUE_UNIT_UNCERTAIN]


@dataclass
class Code:
    """A code, unit or label can be one patient's free text, so only `reportable` ones are shown."""

    code: str
    variable: str | None
    kept: Profile
    kinds: Counter[str] = field(default_factory=Counter)
    labels: defaultdict[str | None, RowCounts] = field(
        default_factory=lambda: defaultdict(RowCounts)
    )
    units: defaultdict[str | None, RowCounts] = field(
        default_factory=lambda: defaultdict(RowCounts)
    )

    @property
    def rows(self) -> int:
        return sum(unit.rows for unit in self.units.values())

    @property
    def label(self) -> str | None:
        """The label that most rows have, of those that have one."""
        return max(filter(None, self.labels), key=lambda text: self.labels[text].rows, default=None)

    @property
    def kind(self) -> str:
        return self.kinds.most_common(1)[0][0]

    @property
    def unit(self) -> str | None:
        """The unit that most rows were written in."""
        return max(self.units, key=lambda written: self.units[written].rows)

    @property
    def is_reportable(self) -> bool:
        counted = (rows.patients for rows in (*self.units.values(), *self.labels.values()))
        return max(self.kept.patients, *counted) >= MIN_CELL_SIZE

    @property
    def reportable_label(self) -> str:
        return next(filter(None, self._reportable(self.labels)), "")

    @property
    def reportable_units(self) -> list[str | None]:
        """Most frequent first. None stands for rows without a unit."""
        return self._reportable(self.units)

    @property
    def reportable_unit(self) -> str | None:
        return next(iter(self.reportable_units), None)

    def _reportable(self, by_text: Mapping[str | None, RowCounts]) -> list[str | None]:
        enough = (
            text
            for text, rows in by_text.items()
            if max(rows.patients, self.kept.fewest_patients(rows.kept)) >= MIN_CELL_SIZE
        )
        return sorted(enough, key=lambda text: -by_text[text].rows)


def source_codes(audit: pa.Table, profiles: Profiles) -> list[Code]:
    """List the codes that have rows in a stay, most frequent first."""
    codes: dict[tuple[str, str | None], Code] = {}
    for entry in audit.to_pylist():
        fate = _FATES.get(entry["reason"] or entry["note"], Fate.KEPT)
        if entry["table"] != "events" or (entry["reason"] and fate not in _DROPPED_IN_A_STAY):
            continue
        name, variable, rows = entry["code"], entry["variable"], entry["rows"]
        if (name, variable) not in codes:
            kept = profiles.by_code.get((variable or name, name), Profile())
            codes[name, variable] = Code(name, variable, kept)
        code = codes[name, variable]
        code.kinds[entry["kind"]] += rows
        for column, by_text in (("source_unit", code.units), ("label", code.labels)):
            counts = by_text[entry[column]]
            counts.fates[fate] += rows
            counts.patients = entry.get(PATIENT_COUNTS[column], 0)
    return sorted(codes.values(), key=lambda code: (-code.rows, code.code))
