"""What needs attention in a dataset, most serious first."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from pulse_interop.harmonize.audit import Fate
from pulse_interop.harmonize.units import unit_token
from pulse_interop.inspection.codes import Code
from pulse_interop.inspection.draft import Unmapped
from pulse_interop.inspection.notation import number, printed_unit
from pulse_interop.inspection.outcomes import CohortFlow
from pulse_interop.inspection.suppression import MIN_CELL_SIZE, counted, share
from pulse_interop.inspection.wrong_units import WrongUnit, wrong_units
from pulse_interop.schemas.variables import variables

# Every ICU records these, so a dataset without one has lost it.
_ROUTINE = ("hr", "resp", "sbp", "map", "o2sat", "temp", "crea", "k", "na", "plt", "wbc")
# Losses below this share of a variable's rows are left to the table of dropped rows.
_NOTABLE = 0.1
_NAMED = 5


@dataclass(frozen=True)
class Finding:
    # alarm: the dataset is wrong as it stands. warning: it lacks something that it could have.
    level: Literal["alarm", "warning", "note"]
    title: str
    detail: str
    variable: str | None = None
    # A row for the user's mapping file that would put it right.
    mapping_row: str | None = None


def findings(codes: list[Code], unmapped: list[Unmapped], cohort: CohortFlow) -> list[Finding]:
    found = [
        *map(_wrong_unit, wrong_units(codes)),
        *_small_cohort(cohort),
        *_unmapped(unmapped, sum(code.kept.events for code in codes)),
        *_lost_values(codes),
        *_absent(codes),
    ]
    return sorted(found, key=lambda finding: ("alarm", "warning", "note").index(finding.level))


def _wrong_unit(wrong: WrongUnit) -> Finding:
    variable, band = wrong.reference.variable, wrong.band
    unit = printed_unit(variable.unit)
    usual = f"{number(band.low)} to {number(band.high)} {unit}".strip()
    if wrong.median is not None:
        seen = f"has a median of {number(wrong.median)} {unit}".strip()
        seen += f", where an ICU's is {usual}"
    elif 2 * wrong.impossible >= wrong.outliers:
        lost = f"{counted(wrong.impossible)} of its {counted(wrong.rows)} values"
        seen = f"lost {lost} as outside the possible range"
    else:
        seen = f"has {share(wrong.outliers, wrong.rows)} of its values far from the usual {usual}"
    detail = f"{_code_and_unit(wrong.code, wrong.written)} {seen}. "
    row = None
    if wrong.likely_unit:
        detail += f"That fits {printed_unit(wrong.likely_unit) or 'a fraction'}. "
        # A mapping's unit stands for every row of a code.
        if not wrong.code.is_reportable:
            detail += "The dataset's audit has the code."
        elif len(set(map(unit_token, wrong.code.units)) - {None}) <= 1:
            detail += "If the source confirms it, add this row to your mapping and convert again:"
            row = ",".join(map(_cell, (wrong.code.code, variable.name, wrong.likely_unit)))
        else:
            detail += "The code has rows in other units too, so correct these at the source."
    else:
        detail += "Check whether the code mixes two units, or is not this variable at all."
    title = f"{_named(variable.name)} may be in the wrong unit"
    return Finding("alarm", title, detail, variable.name, row)


def _code_and_unit(code: Code, written: str | None) -> str:
    if not code.is_reportable:
        return f"A code that is not known to have {MIN_CELL_SIZE} patients"
    if written is None:
        return f"{code.code}, written with no unit,"
    if written in code.reportable_units:
        return f"{code.code}, written as {written},"
    return f"{code.code}, in a unit that is not known to have {MIN_CELL_SIZE} patients,"


def _cell(text: str) -> str:
    return '"' + text.replace('"', '""') + '"' if "," in text or '"' in text else text


def _small_cohort(cohort: CohortFlow) -> Iterator[Finding]:
    if 4 * cohort.kept < cohort.stays:
        rule = max(cohort.removed, key=cohort.removed.__getitem__)
        detail = f'The rule "{rule}" removed the most.'
        if rule.startswith("age"):
            detail += " If these patients are adults, their dates of birth are wrong."
        title = "Most stays are outside the cohort" if cohort.kept else "The cohort is empty"
        yield Finding("warning", title, detail)


def _unmapped(unmapped: list[Unmapped], events: int) -> Iterator[Finding]:
    shown = [entry for entry in unmapped if entry.code.is_reportable]
    likely = [(entry.code, entry.best) for entry in shown if entry.best and entry.best.is_likely]
    if likely:
        named = (f"{_code_name(code)} as {best.variable}" for code, best in likely[:_NAMED])
        many = f"{len(likely):,} unmapped codes look" if likely[1:] else "An unmapped code looks"
        detail = f"{'; '.join(named)}. The draft mapping lists every suggestion; none is applied."
        yield Finding("warning", f"{many} like a known variable", detail)
    if shown:
        left = share(sum(entry.code.kept.events for entry in unmapped), events)
        names = "; ".join(_code_name(entry.code) for entry in shown[:_NAMED])
        detail = f"They stay under their own codes. The most frequent: {names}."
        yield Finding("note", f"Unmapped events: {left}", detail)


def _code_name(code: Code) -> str:
    label = code.reportable_label
    return f"{label} ({code.code})" if label and label not in code.code else code.code


def _lost_values(codes: list[Code]) -> Iterator[Finding]:
    rows: Counter[str] = Counter()
    unconverted: dict[str, Counter[str | None]] = {}
    no_number: Counter[str] = Counter()
    for code in codes:
        if code.variable:
            rows[code.variable] += code.rows
            for written, unit in code.units.items():
                by_unit = unconverted.setdefault(code.variable, Counter())
                by_unit[written] += unit.unconverted
                no_number[code.variable] += unit.fates[Fate.NO_NUMBER]
    no_rate = []
    for name, total in rows.most_common():
        notable, by_unit = max(MIN_CELL_SIZE, _NOTABLE * total), unconverted[name]
        if variables()[name].is_treatment:
            if variables()[name].unit and by_unit.total() >= notable:
                no_rate.append(f"{name} ({share(by_unit.total(), total)})")
        elif by_unit.total() >= notable:
            shown = {
                unit for code in codes if code.variable == name for unit in code.reportable_units
            }
            units = ", ".join(
                unit or "no unit"
                for unit, count in by_unit.most_common()
                if count and unit in shown | {None}
            )
            title = (
                f"{_named(name)} lost {counted(by_unit.total())} of {total:,} rows to their unit"
            )
            detail = f"Written as: {units}. " if units else "The dataset's audit has their units. "
            detail += (
                "Nothing is guessed. A mapping's unit column can supply the unit of a code whose "
                "rows all share one."
            )
            yield Finding("warning", title, detail, name)
        elif no_number[name] >= max(MIN_CELL_SIZE, total / 2):
            title = f"{_named(name)} has no number in {counted(no_number[name])} of {total:,} rows"
            yield Finding("warning", title, "Check which column holds its results.", name)
    if no_rate:
        detail = f"They count as given, but their unit gives no dose: {', '.join(no_rate)}."
        yield Finding("note", "Some treatments have no rate", detail)


def _absent(codes: list[Code]) -> Iterator[Finding]:
    present = {code.variable for code in codes if code.kept.events}
    if absent := [name for name in _ROUTINE if name not in present]:
        detail = f"No events for {', '.join(absent)}. Look for them among the unmapped codes."
        yield Finding("warning", "Routine variables are missing", detail)


def _named(name: str) -> str:
    return f"{variables()[name].description.partition(',')[0]} ({name})"
