"""Offsets and lengths that count hours or minutes, and would pass for the default of days."""

from typing import Final

import pyarrow as pa
import pyarrow.compute as pc

from pulse_interop.adapters import columns
from pulse_interop.adapters.table.options import OFFSETS_PER_DAY, TableOptions
from pulse_interop.schemas.errors import InputError

# Few stays last longer, so whole numbers beyond it are more likely to be hours.
_USUAL_DAYS: Final = 14
# Half of ICU stays last about two days or less, which is 48 if they are counted in hours.
_UNLIKELY_MEDIAN_DAYS: Final = 20
_STAYS_THAT_TELL: Final = 10


def stays_in_days(stays: pa.Table, options: TableOptions) -> pa.Table:
    """Return the stays with `los` and their offsets in days, or refuse what cannot be days."""
    spans = [
        name for name in stays.column_names if name.endswith(("los", "_offset", "observed_until"))
    ]
    if "los_unit" not in options.model_fields_set:
        # Times, where there are any, check the unit better.
        if "los" in spans and "discharged_at" not in stays.column_names:
            _check_lengths(stays["los"].drop_null())
        return stays
    for name in spans:
        in_days = pc.divide(stays[name], OFFSETS_PER_DAY[options.los_unit])
        stays = stays.drop_columns(name).append_column(name, in_days)
    return stays


def _check_lengths(lengths: pa.ChunkedArray) -> None:
    if len(lengths) < _STAYS_THAT_TELL:
        return
    if (median := pc.quantile(lengths)[0].as_py()) > _UNLIKELY_MEDIAN_DAYS:
        raise InputError(
            f"Half of the stays have a los of {median:,.0f} or more, which is unlikely to be days. "
            "Say what it counts with --set los_unit=hours (or minutes, seconds or days)."
        )


class OffsetCheck:
    """Watches the offsets of a table whose `offset_unit` the user has not stated."""

    def __init__(self, table: str, stays: pa.Table, key: str) -> None:
        """`key` is the id by which the table's rows name their stay."""
        self._table, self._key = table, key
        self._ids = stays[key if key in stays.column_names else "stay_id"]
        self._lengths = _lengths(stays)
        self._rows = self._after_end = self._late_in_open_stay = 0
        self._are_whole = True

    def note(self, rows: pa.Table) -> None:
        offsets = rows["offset"]
        ends = columns.looked_up(rows[self._key], self._ids, self._lengths)
        late = pc.and_(ends.is_null(), pc.greater(offsets, _USUAL_DAYS))
        self._rows += len(offsets) - offsets.null_count
        self._after_end += pc.sum(pc.greater(offsets, ends), min_count=0).as_py()
        self._late_in_open_stay += pc.sum(late, min_count=0).as_py()
        self._are_whole &= pc.all(pc.equal(offsets, pc.trunc(offsets)), min_count=0).as_py()

    def check(self) -> None:
        if self._are_whole and self._after_end:
            problem = "are all whole numbers and, as days, some pass the end of their stay"
        elif self._are_whole and self._late_in_open_stay:
            problem = f"are all whole numbers and, as days, some pass day {_USUAL_DAYS}"
        elif 2 * self._after_end > self._rows:
            problem = "mostly pass the end of their stay, if they are days"
        else:
            return
        raise InputError(
            f"The offsets in {self._table} {problem}. Say what they count with "
            "--set offset_unit=hours (or minutes, seconds or days)."
        )


def _lengths(stays: pa.Table) -> columns.Column:
    """Return the days that each stay can have lasted."""
    names = stays.column_names
    stated = stays["los"] if "los" in names else pa.nulls(stays.num_rows, pa.float64())
    if "admitted_at" not in names or "discharged_at" not in names:
        return stated
    (start, *_), (end, is_date, _) = (
        stays["admitted_at"].flatten(),
        stays["discharged_at"].flatten(),
    )
    days = pc.divide(pc.seconds_between(start, end), 86_400.0)
    return pc.coalesce(pc.add(days, is_date.cast(pa.float64())), stated)
