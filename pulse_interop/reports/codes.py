"""Each source code as the audit and the events describe it."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field

import pyarrow as pa

from pulse_interop.harmonize.audit import NOTES, REASONS, Fate
from pulse_interop.reports.profile import Profile, Profiles
from pulse_interop.reports.suppression import SMALLEST

_FATES = {text: fate for fate, text in (REASONS | NOTES).items()}
_DROPPED_IN_A_STAY = (Fate.NO_NUMBER, Fate.UNIT_UNCERTAIN, Fate.IMPOSSIBLE, Fate.REPEATED)


@dataclass
class WrittenUnit:
    """The rows of one code that lie in a stay and were written in one unit."""

    fates: Counter[Fate] = field(default_factory=Counter)

    @property
    def rows(self) -> int:
        return self.fates.total()

    @property
    def impossible(self) -> int:
        return self.fates[Fate.IMPOSSIBLE] + self.fates[Fate.VALUE_IMPOSSIBLE]

    @property
    def unconverted(self) -> int:
        return self.fates[Fate.UNIT_UNCERTAIN] + self.fates[Fate.VALUE_UNIT_UNCERTAIN]


@dataclass
class Code:
    code: str
    variable: str | None
    kept: Profile
    labels: Counter[str] = field(default_factory=Counter)
    kinds: Counter[str] = field(default_factory=Counter)
    units: defaultdict[str | None, WrittenUnit] = field(
        default_factory=lambda: defaultdict(WrittenUnit)
    )

    @property
    def rows(self) -> int:
        return sum(unit.rows for unit in self.units.values())

    @property
    def label(self) -> str | None:
        return self.labels.most_common(1)[0][0] if self.labels else None

    @property
    def kind(self) -> str:
        return self.kinds.most_common(1)[0][0]

    @property
    def unit(self) -> str | None:
        """The unit that most rows were written in."""
        return max(self.units, key=lambda written: self.units[written].rows)

    @property
    def is_shared(self) -> bool:
        """Whether enough patients have it that its name cannot be one patient's free text."""
        return self.kept.patients >= SMALLEST

    @property
    def shared_label(self) -> str:
        common = self.label and self.is_shared and 2 * self.labels[self.label] >= self.rows
        return self.label if self.label and common else ""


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
        if entry["label"]:
            code.labels[entry["label"]] += rows
        code.kinds[entry["kind"]] += rows
        code.units[entry["source_unit"]].fates[fate] += rows
    return sorted(codes.values(), key=lambda code: (-code.rows, code.code))
