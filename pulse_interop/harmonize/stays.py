"""Raw stays become the stays table: one row each, times as days from ICU admission."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc

from pulse_interop.adapters.contract import RAW_STAYS, Frame
from pulse_interop.harmonize.frames import to_arrow
from pulse_interop.harmonize.placement import DAY
from pulse_interop.harmonize.rows import Numbers
from pulse_interop.schemas.errors import InputError
from pulse_interop.schemas.stays import STAYS

_SEXES = {
    **dict.fromkeys(("female", "f", "woman", "w"), "female"),
    **dict.fromkeys(("male", "m", "man"), "male"),
    **dict.fromkeys(("", "unknown", "u", "other", "o", "not specified", "?"), None),
}
_OLDEST = 130


@dataclass(frozen=True)
class Admissions:
    """The stays, before their events have been read."""

    table: pa.Table
    ends_with_record: npt.NDArray[np.bool_]
    audit: list[dict[str, Any]]

    def stay_ids(self, stays: range) -> pa.Array:
        return self.table["stay_id"].take(np.arange(stays.start, stays.stop)).combine_chunks()

    def finish(self, last_known: Numbers, last_heart_rate: Numbers) -> pa.Table:
        """Fill in what only the events tell: how far a stay with no stated end was recorded."""
        days = {
            name: self.table[name].to_numpy() for name in ("los", "observed_until", "death_offset")
        }
        last = np.maximum(_either(last_heart_rate, last_known), 0)
        los = _either(days["los"], np.where(self.ends_with_record, last, np.nan))
        died = self.table["died_in_icu"].fill_null(False).to_numpy()
        filled = {
            "los": los,
            "observed_until": _either(days["observed_until"], los, np.fmax(last_known, 0)),
            "death_offset": _either(days["death_offset"], np.where(died, los, np.nan)),
        }
        return _stay_table({name: filled.get(name, self.table[name]) for name in STAYS.names})


def harmonize_stays(frame: Frame) -> Admissions:
    """Return the usable stays, in order of patient and admission."""
    raw = to_arrow(frame, RAW_STAYS, "stays")
    dropped: Counter[str] = Counter()
    raw = _one_row_each(raw, dropped)

    dated = raw["admitted_at"].is_valid().to_numpy()
    undated = ~dated & dated.any() & raw["los"].is_null().to_numpy()
    reversed_stay = _days(raw, "los", "discharged_at") < 0
    dropped["no admission time"] = int(undated.sum())
    dropped["discharged before admission"] = int(reversed_stay.sum())
    raw = raw.filter(~undated & ~reversed_stay)
    if not raw.num_rows:
        reasons = "".join(f" Left out, {reason}: {rows:,}." for reason, rows in (+dropped).items())
        raise InputError(f"The input holds no usable ICU stay.{reasons}")
    raw = raw.sort_by([(name, "ascending") for name in ("patient_id", "admitted_at", "stay_id")])

    age, los = raw["age"].to_numpy(), _days(raw, "los", "discharged_at")
    impossible_age = (age < 0) | (age > _OLDEST)
    outcomes, died_earlier = _outcomes(raw, los)
    columns = {
        **{name: raw[name] for name in STAYS.names},
        "age": np.where(impossible_age, np.nan, age),
        "sex": _sexes(raw["sex"]),
        "los": los,
        "observed_until": _either(los, raw["observed_until"].to_numpy()),
        **outcomes,
    }
    noted = {
        "death before admission, left unknown": died_earlier,
        "impossible age, left unknown": impossible_age & ~died_earlier,
    }
    audit: list[dict[str, Any]] = [
        *({"reason": reason, "rows": rows} for reason, rows in dropped.items()),
        *({"note": note, "rows": int(marked.sum())} for note, marked in noted.items()),
        {"rows": int((~impossible_age & ~died_earlier).sum())},
    ]
    return Admissions(
        _stay_table(columns),
        raw["ends_with_record"].fill_null(False).to_numpy(),
        [{"table": "stays", **entry} for entry in audit],
    )


def _one_row_each(raw: pa.Table, dropped: Counter[str]) -> pa.Table:
    named = raw.filter(pc.field("stay_id").is_valid())
    distinct = named.group_by(named.column_names, use_threads=False).aggregate([])
    dropped["no stay id"] = raw.num_rows - named.num_rows
    dropped["listed twice"] = named.num_rows - distinct.num_rows
    counts = distinct["stay_id"].value_counts()
    if len(counts) < distinct.num_rows:
        example = counts.filter(pc.greater(counts.field("counts"), 1))[0]["values"]
        raise InputError(
            f'Stay "{example}" is listed more than once, with different details. '
            "Give each ICU stay one row."
        )
    patients = pc.coalesce(distinct["patient_id"], distinct["stay_id"])
    return distinct.drop_columns("patient_id").append_column("patient_id", patients)


def _outcomes(raw: pa.Table, los: Numbers) -> tuple[dict[str, Any], npt.NDArray[np.bool_]]:
    """Return the outcome columns, and the stays whose recorded death precedes them."""
    in_hospital, in_icu = (
        raw[name].cast(pa.float64()).to_numpy() for name in ("died_in_hospital", "died_in_icu")
    )
    discharge = _days(raw, "hospital_discharge_offset", "hospital_discharged_at")
    admitted = raw["admitted_at"].to_numpy()
    day = np.timedelta64(1, "D")

    # A date alone, or a time before admission on its day, says only that the death was that day.
    death = _days(raw, "death_offset", "died_at")
    date = raw["death_date"].cast(pa.timestamp("us")).to_numpy()
    date = np.where(death < 0, raw["died_at"].to_numpy().astype("datetime64[D]"), date)
    day_end = (date + day - admitted) / day
    that_day = day_end
    # A stay that death ended, and that ended on that day, gives the time.
    for died, end in ((_either(in_icu, in_hospital), los), (in_hospital, discharge), (in_icu, los)):
        that_day = np.where((died == 1) & (end <= day_end) & (end >= day_end - 1), end, that_day)
    death = np.where(death >= 0, death, _either(that_day, death))
    died_earlier = (death < 0) | ((day_end <= 0) & (death <= 0))
    death = np.where(died_earlier, np.nan, death)
    death = _either(
        death, np.where(in_icu == 1, los, np.where(in_hospital == 1, discharge, np.nan))
    )

    implied = np.select([in_hospital == 0, death <= los, death > los], [0, 1, 0], np.nan)
    in_icu = _either(in_icu, np.where(np.isnan(los), np.nan, implied))
    follow_up = _days(raw, "follow_up_offset", "followed_until")
    columns = {
        "died_in_icu": in_icu,
        "died_in_hospital": _either(in_hospital, np.where(in_icu == 1, 1, np.nan)),
        "death_offset": death,
        "hospital_admission_offset": _days(
            raw, "hospital_admission_offset", "hospital_admitted_at"
        ),
        "hospital_discharge_offset": discharge,
        "follow_up_offset": np.where(died_earlier, np.nan, follow_up),
    }
    return columns, died_earlier


def _sexes(written: pa.ChunkedArray) -> pa.Array:
    spellings = pc.utf8_lower(pc.utf8_trim_whitespace(written)).fill_null("")
    for spelling in spellings.unique().to_pylist():
        if spelling not in _SEXES:
            raise InputError(
                f'"{spelling}" is not a known spelling of sex. Write female or male (F or M), '
                "and leave other or unknown empty."
            )
    return pa.array(list(_SEXES.values())).take(pc.index_in(spellings, pa.array(list(_SEXES))))


def _days(raw: pa.Table, offset: str, time: str) -> Numbers:
    """Read an offset, or else a timestamp, as days from admission in whole microseconds."""
    micros = (raw[time].to_numpy() - raw["admitted_at"].to_numpy()) / np.timedelta64(1, "us")
    return _either(np.rint(raw[offset].to_numpy() * DAY), micros) / DAY


def _either(first: Numbers, *others: Numbers) -> Numbers:
    for other in others:
        first = np.where(np.isnan(first), other, first)
    return first


def _stay_table(columns: dict[str, Any]) -> pa.Table:
    arrays = {
        name: pa.array(column, mask=np.isnan(column)) if isinstance(column, np.ndarray) else column
        for name, column in columns.items()
    }
    return pa.table(arrays).select(STAYS.names).cast(STAYS)
