"""The draft mapping: every unmapped code with a suggestion, for the user to accept or correct."""

import filecmp
import shutil
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import count
from pathlib import Path

import pyarrow as pa

from pulse_interop.harmonize.terms import scales, score_of
from pulse_interop.inspection.answers import Answers
from pulse_interop.inspection.codes import Code
from pulse_interop.inspection.suggestions import Suggestion, suggest
from pulse_interop.inspection.suppression import counted
from pulse_interop.outputs import Output
from pulse_interop.tables.writing import write_table

_QUARTILES = ("lower_quartile", "median", "upper_quartile")
_SAMPLES = 5
_SCORE_ON_EVERY_SCALE = 4
# What the parts of 120/80 (93) are, if it is a pressure.
_PART_NAMES = ("systolic", "diastolic", "mean")
# `variable` and `unit` are left empty, and without them a conversion acts on no other column.
_DRAFT = pa.schema(
    [
        *((name, pa.string()) for name in ("code", "variable", "unit", "suggestion")),
        *((name, pa.string()) for name in ("suggested_unit", "evidence", "label", "source_unit")),
        *((name, pa.string()) for name in ("kind", "events", "stays")),
        *((name, pa.float64()) for name in _QUARTILES),
        *((name, pa.string()) for name in ("alternatives", "samples", "answer")),
        ("number", pa.float64()),
        ("part", pa.int64()),
    ]
)


@dataclass(frozen=True)
class Unmapped:
    code: Code
    suggestions: list[Suggestion]
    answers: Answers = field(default_factory=Answers)

    @property
    def best(self) -> Suggestion | None:
        return self.suggestions[0] if self.suggestions else None


def unmapped_codes(codes: list[Code], answers: Mapping[str, Answers]) -> list[Unmapped]:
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
            worded = answers.get(code.code, Answers())
            suggestions = suggest(_name(code), code.kind, code.unit, median)
            if median is None and worded.common:
                suggestions = suggestions or _scales_named(code)
            found.append(Unmapped(code, suggestions, worded))
    return found


def draft_table(unmapped: list[Unmapped]) -> pa.Table:
    return pa.Table.from_pylist([row for entry in unmapped for row in _rows(entry)], _DRAFT)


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


def _name(code: Code) -> str:
    return code.label or code.code.partition("/")[2] or code.code


def _scales_named(code: Code) -> list[Suggestion]:
    """For results that are only words, suggest the scales that the code's name fits."""
    suggestions = suggest(_name(code), code.kind, None, _SCORE_ON_EVERY_SCALE)
    return [replace(one, evidence="label") for one in suggestions if one.variable in scales()]


def _rows(entry: Unmapped) -> Iterator[dict[str, object]]:
    """Yield a row for each part of a code's results, or else one, then one for each answer."""
    code, answers = entry.code, entry.answers
    for part, median in enumerate(answers.part_medians, 1):
        name = f"{_name(code)} {_PART_NAMES[part - 1]}"
        suggestions = suggest(name, code.kind, code.unit, median)
        yield _row(Unmapped(code, suggestions, answers)) | {"part": part, "median": median}
    if answers.part_medians:
        return
    yield _row(entry)
    if entry.best:
        for answer in answers.common:
            number = score_of(answer, entry.best.variable)
            yield {"code": code.code, "answer": answer, "number": number}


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
        "samples": " | ".join(entry.answers.common[:_SAMPLES]) or None,
    }
    if best:
        row |= {"suggestion": best.variable, "suggested_unit": best.unit, "evidence": best.evidence}
        row["alternatives"] = " ".join(other.variable for other in entry.suggestions[1:4]) or None
    return row | dict(zip(_QUARTILES, code.kept.quartiles, strict=False))
