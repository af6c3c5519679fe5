"""Which stays are studied, and how many each rule removes."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, fields, replace
from typing import Any, Final, TypeAlias

import numpy as np
import numpy.typing as npt
import pyarrow.compute as pc

from pulse_interop.schemas.cut import is_known
from pulse_interop.schemas.dataset import Dataset
from pulse_interop.schemas.errors import InputError
from pulse_interop.schemas.variables import variables
from pulse_interop.tasks.encoded import numbered, only_variables
from pulse_interop.tasks.times import HOUR, MAX_HOURS, record_ends, seconds

Mask: TypeAlias = npt.NDArray[np.bool_]

# YAIB looks no further than this.
YAIB_HOURS: Final = 168
YAIB_STATIC: Final = ("height", "weight")
# What `is_known` reads, and whose events they are.
CUT_COLUMNS: Final = ("stay_id", "offset", "known_offset", "superseded_offset")


@dataclass(frozen=True)
class Cohort:
    """The defaults are the paper's, and 0 turns a rule off.

    Any cohort needs the patient alive and in the ICU at the prediction.
    """

    min_age: float = 18
    max_age: float = 100
    # In the ICU for this long, if that is later than the prediction.
    min_hours: float = 0
    # Known at the prediction.
    min_events: float = 10
    # YAIB's two rules, on hours that hold one of its variables in the first week.
    min_charted_hours: float = 0
    max_silent_hours: float = 0


COHORTS: Final = {
    "paper": Cohort(),
    "yaib": Cohort(max_age=0, min_hours=30, min_events=0, min_charted_hours=4, max_silent_hours=12),
    "all": Cohort(min_age=0, max_age=0, min_events=0),
}


@dataclass(frozen=True)
class Selection:
    # For each row of the stay table, the first rule that removed it, or None.
    reasons: npt.NDArray[np.object_]
    # How many stays each rule removed, in the order applied.
    attrition: dict[str, int]

    @property
    def kept(self) -> Mask:
        return np.array([reason is None for reason in self.reasons], dtype=bool)


def as_cohort(cohort: Cohort | Mapping[str, Any] | str | None) -> Cohort:
    """Take a cohort, its rules as a dict, or text such as "yaib" or "paper,min_age=16"."""
    if isinstance(cohort, Cohort):
        return cohort
    if not isinstance(cohort, Mapping):
        items = (item.partition("=") for item in (cohort or "").split(",") if item.strip())
        cohort = {key.strip().lower(): value for key, _, value in items}
    rules = [rule.name for rule in fields(Cohort)]
    chosen, changes = Cohort(), {}
    for key, value in cohort.items():
        if key in COHORTS:
            chosen = COHORTS[key]
        elif key in rules:
            changes[key] = _limit(key, value)
        else:
            raise InputError(
                f"{key!r} is no cohort ({', '.join(COHORTS)}) and no rule ({', '.join(rules)})."
            )
    return replace(chosen, **changes)


def _limit(rule: str, written: Any) -> float:
    try:
        if 0 <= float(written) <= MAX_HOURS:
            return float(written)
    except (TypeError, ValueError):
        pass
    raise InputError(f"The cohort's {rule} must be from 0 to {MAX_HOURS:,}, not {written!r}.")


def select(dataset: Dataset, cohort: Cohort, hours: float) -> Selection:
    """Apply the rules in turn, for a prediction `hours` after admission."""
    if not isinstance(hours, int | float | np.number) or not 0 < hours <= MAX_HOURS:
        raise InputError(f"--hours must be over 0 and at most {MAX_HOURS:,}, not {hours!r}.")
    reasons = np.full(dataset.stay_table.num_rows, None, dtype=object)
    rules = dict(_rules(dataset, cohort, hours))
    for rule, broken in reversed(rules.items()):
        reasons[broken] = rule
    removed = Counter(reasons)
    return Selection(reasons, {rule: removed[rule] for rule in rules})


def explain_empty(dataset: Dataset, attrition: Mapping[str, int]) -> str:
    """Say why no stay is left."""
    removed = "; ".join(f"{rule}: {count:,}" for rule, count in attrition.items() if count)
    message = f"None of the {dataset.stay_table.num_rows:,} stays is in the cohort ({removed})."
    median_age = pc.approximate_median(dataset.stay_table["age"]).as_py()
    if median_age is not None and not Cohort.min_age <= median_age <= Cohort.max_age:
        ages = pc.min_max(dataset.stay_table["age"]).as_py()
        message += (
            f" Ages run from {ages['min']:.0f} to {ages['max']:.0f}. If these patients are adults, "
            "their dates of birth are wrong: some exports write a shifted or anchor year there."
        )
    return f"{message} --cohort changes the rules, as in --cohort min_age=0,min_events=1."


def yaib_hourly_variables() -> list[str]:
    names = {name for name, variable in variables().items() if variable.in_yaib}
    return sorted(names - {"age", "sex", *YAIB_STATIC})


def _rules(dataset: Dataset, cohort: Cohort, hours: float) -> Iterator[tuple[str, Mask]]:
    """Yield each rule with the stays that break it. An unknown (NaN) breaks none."""
    stays = dataset.stay_table
    age = stays["age"].to_numpy()
    if cohort.min_age:
        yield f"age under {cohort.min_age:g}", age < cohort.min_age
    if cohort.max_age:
        yield f"age over {cohort.max_age:g}", np.floor(age) > cohort.max_age

    needed = max(hours, cohort.min_hours)
    observed = record_ends(stays)
    yield f"under {needed:g} h in the ICU", observed < round(needed * HOUR)
    yield f"died before hour {needed:g}", seconds(stays["death_offset"]) < round(needed * HOUR)

    if cohort.min_events:
        too_few = _known_events(dataset, hours) < cohort.min_events
        yield f"under {cohort.min_events:g} events by hour {hours:g}", too_few
    if cohort.min_charted_hours or cohort.max_silent_hours:
        charted = _charted_hours(dataset)
        too_few = charted.sum(axis=1) < cohort.min_charted_hours
        yield f"under {cohort.min_charted_hours:g} hours with data", too_few
        too_long = _longest_silence(charted, observed) > (cohort.max_silent_hours or math.inf)
        yield f"over {cohort.max_silent_hours:g} h without data", too_long


def _known_events(dataset: Dataset, hours: float) -> npt.NDArray[np.int64]:
    counts = np.zeros(dataset.stay_table.num_rows, dtype=np.int64)
    for shard in dataset.shards(CUT_COLUMNS, encoded=True):
        known = shard.select(["stay_id"]).filter(is_known(shard, hours))
        rows = numbered(known, dataset.stay_table)["stay_id"].to_numpy()
        counts += np.bincount(rows, minlength=len(counts))
    return counts


def _charted_hours(dataset: Dataset) -> Mask:
    """Mark, for each stay and hour of the first week, whether it holds one of YAIB's variables."""
    charted = np.zeros((dataset.stay_table.num_rows, YAIB_HOURS + 1), dtype=bool)
    for shard in dataset.shards([*CUT_COLUMNS, "event"], encoded=True):
        shard = only_variables(shard, yaib_hourly_variables())
        week = numbered(
            shard.filter(is_known(shard, YAIB_HOURS, draw_times=True)), dataset.stay_table
        )
        hour = np.trunc(seconds(week["offset"]) / HOUR).astype(int)
        charted[week["stay_id"].to_numpy()[hour >= 0], hour[hour >= 0]] = True
    return charted


def _longest_silence(charted: Mask, observed: npt.NDArray[np.float64]) -> npt.NDArray[np.int64]:
    longest = run = np.zeros(len(charted), dtype=np.int64)
    for hour in range(charted.shape[1]):
        run = np.where(charted[:, hour] | (hour * HOUR > observed), 0, run + 1)
        longest = np.maximum(longest, run)
    return longest
