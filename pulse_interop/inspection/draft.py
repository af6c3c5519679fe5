"""The draft mapping: every unmapped code with a suggestion, for the user to accept or correct."""

import filecmp
import shutil
from dataclasses import dataclass
from itertools import count
from pathlib import Path

import pyarrow as pa

from pulse_interop.inspection.codes import Code
from pulse_interop.inspection.suggestions import Suggestion, suggest
from pulse_interop.inspection.suppression import counted
from pulse_interop.outputs import Output
from pulse_interop.tables.writing import write_table

_QUARTILES = ("lower_quartile", "median", "upper_quartile")
# `variable` and `unit` are left empty: they are the only columns that a conversion acts on.
_DRAFT = pa.schema(
    [
        *((name, pa.string()) for name in ("code", "variable", "unit", "suggestion")),
        *((name, pa.string()) for name in ("suggested_unit", "evidence", "label", "source_unit")),
        *((name, pa.string()) for name in ("kind", "events", "stays")),
        *((name, pa.float64()) for name in _QUARTILES),
        ("alternatives", pa.string()),
    ]
)


@dataclass(frozen=True)
class Unmapped:
    code: Code
    suggestions: list[Suggestion]

    @property
    def best(self) -> Suggestion | None:
        return self.suggestions[0] if self.suggestions else None


def unmapped_codes(codes: list[Code]) -> list[Unmapped]:
    """Suggest variables for the codes that have none."""
    mapped = {code.code for code in codes if code.variable}
    found = []
    for code in codes:
        if code.variable is None and code.code in mapped:
            # A mapping has set some of this code's rows apart, and a suggestion would undo that.
            found.append(Unmapped(code, []))
        elif code.variable is None:
            values = code.kept.distribution
            median = values.quantile(0.5) if values.size else None
            label = code.label or code.code.partition("/")[2] or code.code
            found.append(Unmapped(code, suggest(label, code.kind, code.unit, median)))
    return found


def draft_table(unmapped: list[Unmapped]) -> pa.Table:
    return pa.Table.from_pylist([_row(entry) for entry in unmapped], _DRAFT)


def write_draft(draft: pa.Table, page: Output) -> Path:
    """Write the draft beside the page. An earlier one may have been filled in, so it is kept."""
    fresh = page.work / "mapping.csv"
    write_table(draft, fresh)
    named = Path(page.name).expanduser()
    for number in count(1):
        path = named.with_name(f"{named.stem}-mapping{f'-{number}' if number > 1 else ''}.csv")
        if not path.exists():
            fresh.chmod(0o600)
            shutil.move(fresh, path)
            break
        if filecmp.cmp(fresh, path, shallow=False):
            break
    return path


def _row(entry: Unmapped) -> dict[str, object]:
    code, best = entry.code, entry.best
    # A rare code cannot be mapped without its label. A common code's rare labels are free text.
    common = code.is_reportable
    row: dict[str, object] = {
        "code": code.code,
        "label": code.reportable_label if common else code.label,
        "source_unit": code.reportable_unit if common else code.unit,
        "kind": code.kind,
        "events": counted(code.kept.events),
        "stays": counted(code.kept.stays),
    }
    if best:
        row |= {"suggestion": best.variable, "suggested_unit": best.unit, "evidence": best.evidence}
        row["alternatives"] = " ".join(other.variable for other in entry.suggestions[1:4]) or None
    return row | dict(zip(_QUARTILES, code.kept.quartiles, strict=False))
