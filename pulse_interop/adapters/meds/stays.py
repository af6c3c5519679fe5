"""ICU stays, from the codes that start and end them in each subject's timeline."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import ClassVar, Final, Literal, Self

import polars as pl

from pulse_interop.adapters import columns
from pulse_interop.adapters.meds.codes import BILLING, OF_STAY, Dictionary
from pulse_interop.adapters.meds.records import REQUIRED
from pulse_interop.schemas.errors import InputError
from pulse_interop.tables import CODE, file_batches

_FIXED: Final = {
    "birth": re.compile("MEDS_BIRTH"),
    "death": re.compile("MEDS_DEATH"),
    "sex": re.compile(r"(?i)(sex|gender)//?.+"),
}
_LIKELY_START: Final = re.compile(r"(?i)icu|intensive|critical")
# A hospital's clerks may time its admission, or its billing, this much later than it happened.
_PAPERWORK: Final = pl.duration(days=1)


@dataclass(frozen=True)
class Boundaries:
    """The codes that are about a subject or a stay, and are no events."""

    OPTIONS: ClassVar = ("icu_start", "icu_end", "hospital_start", "hospital_end")
    # By option. A code also stands for all that go on from it after `//`.
    codes: Mapping[str, Sequence[str]]

    def roles(self, code: str) -> list[str]:
        return [role for role, pattern in self._patterns.items() if pattern.fullmatch(code)]

    @cached_property
    def _patterns(self) -> dict[str, re.Pattern[str]]:
        def pattern(codes: Sequence[str]) -> re.Pattern[str]:
            choices = "|".join(".*".join(map(re.escape, code.split("*"))) for code in codes)
            return re.compile(f"(?i)(?:{choices})(?://.*)?")

        return _FIXED | {role: pattern(codes) for role, codes in self.codes.items()}


@dataclass(frozen=True)
class Timelines:
    # The rows that have a role or a diagnosis, in order of subject and time.
    rows: pl.DataFrame

    @classmethod
    def read(cls, files: Sequence[Path], boundaries: Boundaries, dictionary: Dictionary) -> Self:
        kept, seen = [], set()
        for file in files:
            for rows in file_batches(file, REQUIRED, {"icustay_id": CODE}):
                codes = columns.encoded(rows["code"]).dictionary.to_pylist()
                seen.update(codes)
                wanted = [
                    code for code in codes if dictionary.meaning(code).drop in (OF_STAY, BILLING)
                ]
                rows = rows.filter(columns.among(rows["code"], wanted))
                kept.append(pl.DataFrame(rows).cast({"code": pl.String, "icustay_id": pl.String}))
        meanings = pl.DataFrame(
            [(code, boundaries.roles(code), dictionary.meaning(code).diagnosis) for code in seen],
            {"code": pl.String, "roles": pl.List(pl.String), "diagnosis": pl.String},
            orient="row",
        )
        if not any("icu_start" in roles for roles in meanings["roles"].to_list()):
            likely = ", ".join(sorted(filter(_LIKELY_START.search, seen))[:8])
            raise InputError(
                f"No code is {' or '.join(boundaries.codes['icu_start'])}, so no ICU stay starts. "
                "Name the codes with --set icu_start=CODE --set icu_end=CODE."
                + (f" These may be about an ICU: {likely}." if likely else "")
            )
        return cls(pl.concat(kept).unique().join(meanings, "code").sort("subject_id", "time"))

    def icu_visits(self) -> pl.DataFrame:
        visits = self._spans("icu_start", "icu_end").rename({"end": "discharged_at"})
        # Its hospital stay is the last to begin by the visit's end, or within its first day.
        latest = pl.min_horizontal(pl.col("time") + _PAPERWORK, "discharged_at")
        visits = visits.with_columns(latest=latest)
        visits = _nearest(
            visits, self._hospital_stays, "latest", "hospital_admitted_at", "backward"
        )
        births = self._of("birth").group_by("subject_id").agg(born=pl.min("time"))
        sex = pl.col("code").str.extract(r"(?i)/(f|m|female|male)$")
        sexes = self._of("sex").group_by("subject_id").agg(sex=sex.drop_nulls().min())
        visits = visits.join(births, "subject_id", "left").join(sexes, "subject_id", "left")
        return visits.select(
            *("sex", "discharged_at", "hospital_stay_id", "hospital_destination"),
            *("hospital_admitted_at", "hospital_discharged_at"),
            stay_id=pl.coalesce("icustay_id", pl.col("subject_id").cast(pl.String)),
            patient_id="subject_id",
            admitted_at="time",
            age=(pl.col("time") - pl.col("born")).dt.total_days() / 365.25,
            may_merge=True,
            records_deaths=pl.lit(not self._of("death").is_empty()),
        )

    def outcomes(self) -> list[str]:
        """Name the outcomes that the codes can show."""
        has = {role: len(self._of(role)) > 0 for role in ("icu_end", "hospital_end", "death")}
        held = {
            "los": has["icu_end"],
            "died_in_icu": has["icu_end"] and has["death"],
            "died_in_hospital": has["hospital_end"] and has["death"],
            "death_offset": has["death"],
            "hospital_discharge_offset": has["hospital_end"],
            "readmission": True,
            "diagnoses": not self.diagnoses().is_empty(),
        }
        return [outcome for outcome, known in held.items() if known]

    def deaths(self) -> pl.DataFrame:
        return self._of("death").select(patient_id="subject_id", died_at="time")

    def diagnoses(self) -> pl.DataFrame:
        """A diagnosis is of the hospital stay in which it is timed, or that ended just before."""
        coded = self.rows.drop_nulls(["diagnosis", "time"]).select(
            "subject_id", "time", "diagnosis"
        )
        placed = _nearest(coded, self._hospital_stays, "time", "hospital_admitted_at", "backward")
        too_late = pl.col("time") > pl.col("hospital_discharged_at") + _PAPERWORK
        system, code = (pl.col("diagnosis").str.split("/").list.get(at) for at in (0, 1))
        placed = placed.remove(too_late).drop_nulls("hospital_stay_id")
        return placed.select("hospital_stay_id", system=system, code=code)

    def _of(self, role: str) -> pl.DataFrame:
        return self.rows.filter(pl.col("roles").list.contains(role)).drop("roles", "diagnosis")

    def _spans(self, start: str, end: str) -> pl.DataFrame:
        """Give each row that starts a stay the `end` and `end_code` of the next that ends one."""
        ends = self._of(end).drop_nulls("time").select("subject_id", end="time", end_code="code")
        starts = self._of(start).drop_nulls("time")
        # A move to another unit may end one visit with the very row that starts the next.
        starts = starts.with_columns(after=pl.col("time") + pl.duration(microseconds=1))
        spans = _nearest(starts, ends, "after", "end", "forward")
        # A stay that was never closed must not take the end of a later one.
        next_start = pl.col("time").shift(-1).over("subject_id")
        is_later = (pl.col("end") > next_start) & (next_start > pl.col("time"))
        return spans.with_columns(
            pl.when(~is_later.fill_null(False)).then(pl.col("end", "end_code")).name.keep()
        )

    @cached_property
    def _hospital_stays(self) -> pl.DataFrame:
        number = pl.col("time").rank("dense").over("subject_id")
        return self._spans("hospital_start", "hospital_end").select(
            "subject_id",
            hospital_admitted_at="time",
            hospital_discharged_at="end",
            hospital_stay_id=pl.format("{}/{}", "subject_id", number),
            hospital_destination=pl.col("end_code").str.extract("//(.+)"),
        )


def _nearest(
    rows: pl.DataFrame,
    others: pl.DataFrame,
    time: str,
    other_time: str,
    direction: Literal["backward", "forward"],
) -> pl.DataFrame:
    return rows.sort("subject_id", time).join_asof(
        others.sort("subject_id", other_time),
        left_on=time,
        right_on=other_time,
        by="subject_id",
        strategy=direction,
        check_sortedness=False,
    )
