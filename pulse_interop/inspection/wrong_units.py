"""Codes whose values are on another scale than their unit says."""

import math
from dataclasses import dataclass

from pulse_interop.harmonize.audit import Fate
from pulse_interop.inspection.codes import Code
from pulse_interop.inspection.profile import Distribution
from pulse_interop.inspection.reference import Band, Reference, references
from pulse_interop.inspection.suppression import MIN_CELL_SIZE

# Two sites pooled under one code can leave the median right and this share of the values wrong.
_MINORITY = 0.2
# Below this share, a new unit for the whole code would spoil too many right values.
_MOST = 0.7
# Illness often takes a value past the band, and seldom this many times past it.
_FAR = 3


@dataclass(frozen=True)
class WrongUnit:
    code: Code
    reference: Reference
    band: Band
    written: str | None
    # Counts of rows: with a number, outside the possible range, and outliers of any kind.
    rows: int
    impossible: int
    outliers: int
    # In the canonical unit. None if most rows were dropped, or few patients have them.
    median: float | None
    likely_unit: str | None


def wrong_units(codes: list[Code]) -> list[WrongUnit]:
    """Check every mapped code, and put first those that spoil most of their variable."""
    totals: dict[str | None, int] = {}
    for code in codes:
        totals[code.variable] = totals.get(code.variable, 0) + code.rows
    found = filter(None, map(_check, codes))
    return sorted(found, key=lambda wrong: -wrong.outliers / totals[wrong.code.variable])


def _check(code: Code) -> WrongUnit | None:
    reference = references().get(code.variable or "")
    if reference is None or reference.band is None:
        return None
    band, kept = reference.band, code.kept.distribution
    # A stopped infusion and an hour without urine are 0 in any unit.
    if reference.variable.kind in ("input", "output"):
        kept = kept.without_zeros()
    impossible = sum(unit.impossible for unit in code.units.values())
    rows = kept.size + impossible
    # Every value that one patient has can be extreme.
    judged = code.kept.measured_patients >= MIN_CELL_SIZE and kept.size >= MIN_CELL_SIZE
    off_centre = judged and not band.holds(kept.quantile(0.5))
    far = _far(kept, band) if judged else 0
    outliers = impossible + (kept.outside(band.low, band.high) if off_centre else far)

    written = code.unit
    if outliers < max(MIN_CELL_SIZE, _MINORITY * rows):
        mostly_impossible = [
            name
            for name, unit in code.units.items()
            if unit.impossible >= max(MIN_CELL_SIZE, (unit.rows - unit.fates[Fate.NO_NUMBER]) / 2)
        ]
        if not mostly_impossible:
            return None
        written = mostly_impossible[0]
        rows, impossible = code.units[written].rows, code.units[written].impossible
        outliers, off_centre = impossible, False
    median = kept.quantile(0.5) if off_centre and 2 * impossible < rows else None
    likely = _likely_unit(reference, band, written, median) if outliers > _MOST * rows else None
    return WrongUnit(code, reference, band, written, rows, impossible, outliers, median, likely)


def _far(values: Distribution, band: Band) -> int:
    return values.outside(min(band.low / _FAR, band.low * _FAR), band.high * _FAR)


def _likely_unit(
    reference: Reference, band: Band, written: str | None, median: float | None
) -> str | None:
    """Find the unit in which typical values, misread as `written`, would look like these."""
    distances = {}
    for unit in reference.units:
        typical = reference.written(band.typical, unit)
        misread = reference.canonical(typical, written) if typical else None
        if misread is None or band.holds(misread):
            continue
        if median is None:
            if not reference.variable.minimum <= misread <= reference.variable.maximum:
                distances[unit] = 0.0
        elif 1 / _FAR < median / misread < _FAR:
            distances[unit] = abs(math.log(median / misread))
    return min(distances, key=distances.__getitem__, default=None)
