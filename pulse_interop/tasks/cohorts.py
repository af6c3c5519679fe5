"""Which stays are studied, and how many each rule removes."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, fields, replace
from typing import Final, TypeAlias

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc

from pulse_interop.schemas.cut import is_known
from pulse_interop.schemas.dataset import Dataset
from pulse_interop.schemas.encoded import is_valid, numbered, only_variables
from pulse_interop.schemas.errors import InputError
from pulse_interop.schemas.variables import variables
from pulse_interop.tasks.hours import Floats, Rows
from pulse_interop.tasks.predictions import Predictions
from pulse_interop.tasks.timeline import group_starts
from pulse_interop.tasks.times import HOUR, MAX_HOURS, Mask, record_ends, seconds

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


CohortLike: TypeAlias = Cohort | Mapping[str, float | str] | str


@dataclass(frozen=True)
class Selection:
    # For each pair of a stay and an hour, whether it is in the cohort.
    kept: Mask
    # How many stays lost their last hour to each rule, in the order applied.
    attrition: dict[str, int]


def as_cohort(cohort: CohortLike | None) -> Cohort:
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


def _limit(rule: str, written: float | str) -> float:
    try:
        if 0 <= float(written) <= MAX_HOURS:
            return float(written)
    except (TypeError, ValueError):
        pass
    raise InputError(f"The cohort's {rule} must be from 0 to {MAX_HOURS:,}, not {written!r}.")


def select(dataset: Dataset, cohort: Cohort, rows: Rows, hours: Floats) -> Selection:
    """Apply the rules to pairs of a row of the stay table and an hour, which are in that order."""
    kept, attrition = np.ones(len(rows), dtype=bool), {}
    left = int(np.count_nonzero(np.bincount(rows)))
    if unlisted := dataset.stay_table.num_rows - left:
        attrition["not in the labels"] = unlisted
    for rule, broken in _rules(dataset, cohort, rows, hours):
        kept &= ~broken
        before, left = left, int(np.count_nonzero(np.bincount(rows[kept])))
        attrition[rule] = before - left
    return Selection(kept, attrition)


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


def _rules(
    dataset: Dataset, cohort: Cohort, rows: Rows, hours: Floats
) -> Iterator[tuple[str, Mask]]:
    """Yield each rule with the pairs that break it. An unknown (NaN) breaks none."""
    stays = dataset.stay_table
    age = stays["age"].to_numpy()[rows]
    if cohort.min_age:
        yield f"age under {cohort.min_age:g}", age < cohort.min_age
    if cohort.max_age:
        yield f"age over {cohort.max_age:g}", np.floor(age) > cohort.max_age

    needed = np.rint(np.maximum(hours, cohort.min_hours) * HOUR)
    least = needed.min() / HOUR
    observed = record_ends(stays)
    # A death in the ICU often has no time, or one a little after the stay's end.
    died_in_icu = stays["died_in_icu"].fill_null(False).to_numpy()
    death = np.fmin(seconds(stays["death_offset"]), np.where(died_in_icu, observed, np.nan))
    yield f"died before hour {least:g}", death[rows] < needed
    yield f"under {least:g} h in the ICU", observed[rows] < needed

    if cohort.min_events:
        too_few = _too_few_known(dataset, Predictions(rows, hours), math.ceil(cohort.min_events))
        when = f" by hour {hours[0]:g}" if hours.min() == hours.max() else ""
        yield f"under {cohort.min_events:g} events{when}", too_few
    if cohort.min_charted_hours or cohort.max_silent_hours:
        charted = _charted_hours(dataset)
        too_few = charted.sum(axis=1) < cohort.min_charted_hours
        yield f"under {cohort.min_charted_hours:g} hours with data", too_few[rows]
        too_long = _longest_silence(charted, observed) > (cohort.max_silent_hours or math.inf)
        yield f"over {cohort.max_silent_hours:g} h without data", too_long[rows]


def _too_few_known(dataset: Dataset, predictions: Predictions, least: int) -> Mask:
    too_few = np.empty(len(predictions), dtype=bool)
    columns = ("stay_id", "known_offset", "superseded_offset")
    for events, place, own in predictions.by_shard(dataset, columns):
        spans = own.knowing(_until_enough(events, least))
        first, stop = (np.bincount(edge, minlength=len(own) + 1) for edge in spans)
        too_few[place] = np.cumsum(first - stop)[:-1] < least
    return too_few


def _until_enough(events: pa.Table, least: int) -> pa.Table:
    """Save time by leaving out each stay's events after those that surely make up the count."""
    stays, known = events["stay_id"].to_numpy(), events["known_offset"].to_numpy()
    starts = group_starts(stays)
    counts = np.diff(starts, append=len(stays))
    heads = starts[counts >= least, None] + np.arange(least)
    # An event that is replaced later may cease to count.
    counts_from = np.where(is_valid(events["superseded_offset"])[heads], np.inf, known[heads])
    enough_by = np.full(len(starts), np.inf)
    enough_by[counts >= least] = counts_from.max(axis=1)
    return events.take(np.flatnonzero(known <= np.repeat(enough_by, counts)))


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
