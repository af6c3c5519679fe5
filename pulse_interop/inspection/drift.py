"""A site's data and risks by week, beside what a model was trained on."""

import re
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Final, Self

import numpy as np
import numpy.typing as npt
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from pulse_interop.inspection.suppression import MIN_CELL_SIZE, is_small
from pulse_interop.model.charting import Charting, measurement_batches
from pulse_interop.model.stays import Floats, Integers
from pulse_interop.schemas.dataset import Dataset
from pulse_interop.schemas.encoded import places
from pulse_interop.schemas.errors import InputError
from pulse_interop.schemas.variables import variables

MAX_WEEKS: Final = 104
_WEEK_HOURS: Final = 7 * 24
# Deaths and quick discharges are known first, so a week's outcomes mislead until nearly all are in.
_OUTCOMES_IN: Final = 0.9


@dataclass(frozen=True)
class Weeks:
    """Period 0 is all that came before the weeks. With no weeks, it is everything."""

    names: list[str]
    # Each stay's admission, in hours from the start of the first week.
    admitted: Floats

    @classmethod
    def of(cls, stays: pa.Table, since: str | None) -> Self:
        """The weeks end with the newest data."""
        if since is None:
            return cls(["All stays"], np.full(len(stays), -np.inf))
        admitted = stays["admitted_at"].to_numpy()
        if np.isnat(admitted).all():
            raise InputError("These stays have no dates, so have no weeks. Leave out --since.")
        observed = pd.to_timedelta(stays["observed_until"].fill_null(0).to_numpy(), unit="D")
        newest = (observed + admitted).max().to_pydatetime(warn=False)
        count = int(np.ceil(_span(since, newest) / timedelta(weeks=1)))
        if not 0 < count <= MAX_WEEKS:
            raise InputError(
                f"--since must lie within {MAX_WEEKS} weeks before the newest data, which is of "
                f"{newest:%Y-%m-%d}."
            )
        ends = [newest - timedelta(weeks=back) for back in reversed(range(count))]
        hours = (admitted - np.datetime64(ends[0] - timedelta(weeks=1))) / np.timedelta64(1, "h")
        names = ["Before", *(f"Week to {end:%Y-%m-%d}" for end in ends)]
        return cls(names, np.nan_to_num(hours, nan=-np.inf))

    def period(self, stay: npt.NDArray[np.integer], hour: Floats | float) -> Integers:
        week = np.ceil((self.admitted[stay] + hour) / _WEEK_HOURS)
        return np.asarray(np.clip(week, 0, len(self.names) - 1), dtype=np.int64)


def _span(since: str, newest: datetime) -> timedelta:
    if found := re.fullmatch(r"(\d{1,4}) *(d|w)[a-z]*", since.strip().lower()):
        return timedelta(days=int(found[1]) * (7 if found[2] == "w" else 1))
    with suppress(ValueError):
        return newest - datetime.fromisoformat(since.strip()).replace(tzinfo=None)
    raise InputError(f"Give --since as in 14d, 8w or 2150-03-01, not {since!r}.")


@dataclass(frozen=True, repr=False)
class Drift:
    """The tables have a row for each `period`. A figure of under 10 patients is NaN."""

    model: str
    periods: list[str]
    # The stays that were in the ICU in each period.
    stays: list[int]
    training: dict[str, Charting]
    # variable, coverage, median and off_scale
    variables: pd.DataFrame
    # task, stays, mean_risk and observed_to_expected, for the stays admitted in the period.
    risks: pd.DataFrame
    # The hour of those risks.
    hour: float
    # code and patients, for each unmapped code that first came in the period.
    new_codes: pd.DataFrame
    findings: list[str]


def find_drift(
    model: str,
    training: dict[str, Charting],
    dataset: Dataset,
    weeks: Weeks,
    risks: pd.DataFrame,
    hour: float,
) -> Drift:
    """`risks` has each `stay` (a row of the stay table), `task`, `risk` and `outcome`."""
    stays, periods = dataset.stay_table, np.arange(len(weeks.names))
    rows, patients = np.arange(len(stays)), stays["patient_id"].to_numpy()
    first = weeks.period(rows, 0)
    last = weeks.period(rows, stays["observed_until"].fill_null(0).to_numpy() * 24)
    present = [int(((first <= period) & (period <= last)).sum()) for period in periods]
    levels = _levels(dataset, weeks, training, present)
    by_period = _risks(risks.assign(period=first[risks["stay"]], patient=patients[risks["stay"]]))
    codes = _new_codes(dataset, weeks, present)
    findings = [
        *_variable_findings(levels, training, weeks.names, present),
        *_risk_findings(by_period, weeks.names),
        *(
            f"{weeks.names[row['period']]}: the code {row['code']} is new, and is not mapped."
            for row in codes.to_dict("records")
        ),
    ]
    tables = (
        one.assign(period=[weeks.names[number] for number in one["period"]])
        for one in (levels, by_period, codes)
    )
    levels, by_period, codes = tables
    return Drift(model, weeks.names, present, training, levels, by_period, hour, codes, findings)


def _levels(
    dataset: Dataset, weeks: Weeks, training: dict[str, Charting], present: list[int]
) -> pd.DataFrame:
    patients = dataset.stay_table["patient_id"].to_numpy()
    each_stay = pd.concat(
        values.assign(period=weeks.period(values["stay"].to_numpy(), values["hour"].to_numpy()))
        .query("hour > 0")
        .groupby(["variable", "period", "stay"], observed=True)["value"]
        .median()
        for values in measurement_batches(dataset, dataset.stay_table)
    ).reset_index()
    groups = dict(list(each_stay.groupby(["variable", "period"], observed=True)))
    rows = []
    for name, usual in training.items():
        for period, stays in enumerate(present):
            own = groups.get((name, period), each_stay[:0])
            values, count = own["value"].to_numpy(), len(set(patients[own["stay"]]))
            is_hidden = stays < MIN_CELL_SIZE or is_small(count)
            has_level = count >= MIN_CELL_SIZE and variables()[name].kind != "output"
            rows.append(
                {
                    "variable": name,
                    "period": period,
                    # In steps of 5%, so that it gives no small count away.
                    "coverage": np.nan if is_hidden else min(round(len(own) / stays * 20) / 20, 1),
                    "median": np.median(values) if count >= MIN_CELL_SIZE else np.nan,
                    "off_scale": has_level and _is_off_scale(values, usual),
                }
            )
    return pd.DataFrame(rows, columns=["variable", "period", "coverage", "median", "off_scale"])


def _is_off_scale(values: Floats, usual: Charting) -> bool:
    """Whether the median is outside most of training's stays, and by a multiple."""
    median = np.median(values)
    is_high = usual.low > 0 and median > max(usual.high, usual.median * 2)
    is_low = usual.has_floor and median < min(usual.low, usual.median / 2)
    return bool(is_high or is_low)


def _risks(risks: pd.DataFrame) -> pd.DataFrame:
    rows = []
    for (task, period), own in risks.dropna(subset="risk").groupby(["task", "period"]):
        known = own.dropna(subset="outcome")
        observed, expected = known["outcome"].sum(), known["risk"].sum()
        with_it, without = (known["patient"][known["outcome"] == one].nunique() for one in (1, 0))
        is_shown = with_it >= MIN_CELL_SIZE and not is_small(without)
        can_judge = is_shown and len(known) >= _OUTCOMES_IN * len(own)
        has_mean = own["patient"].nunique() >= MIN_CELL_SIZE
        rows.append(
            {
                **{"task": task, "period": period, "stays": len(own)},
                "mean_risk": own["risk"].mean() if has_mean else np.nan,
                "observed_to_expected": observed / expected if can_judge else np.nan,
                # Two standard errors of the count, each way.
                "is_miscalibrated": can_judge and abs(observed - expected) > 2 * expected**0.5,
            }
        )
    columns = ["task", "period", "stays", "mean_risk", "observed_to_expected", "is_miscalibrated"]
    return pd.DataFrame(rows, columns=columns)


def _new_codes(dataset: Dataset, weeks: Weeks, present: list[int]) -> pd.DataFrame:
    """A code can be free text, so only those of 10 patients are listed."""
    stays, found = dataset.stay_table, []
    patients = stays["patient_id"].combine_chunks().dictionary_encode().indices.to_numpy()
    for shard in dataset.shards(["stay_id", "event", "offset"], encoded=True):
        unmapped = shard.filter(pc.invert(pc.is_in(shard["event"], pa.array(list(variables())))))
        stay = places(unmapped["stay_id"], stays["stay_id"].combine_chunks())
        period = weeks.period(stay, unmapped["offset"].to_numpy() * 24)
        rows = pa.table({"code": unmapped["event"], "patient": patients[stay], "period": period})
        firsts = (
            rows.unify_dictionaries().group_by(["code", "patient"]).aggregate([("period", "min")])
        )
        found.append(firsts.to_pandas().astype({"code": str}))
    codes = pd.concat(found).groupby("code", as_index=False)
    counts = codes.agg(period=("period_min", "min"), patients=("patient", "nunique"))
    # In the period in which the data begins, every code would be new.
    earliest = (np.cumsum(present) < MIN_CELL_SIZE).sum()
    is_listed = (counts["period"] > earliest) & (counts["patients"] >= MIN_CELL_SIZE)
    listed: pd.DataFrame = counts[is_listed]
    return listed.sort_values("patients", ascending=False, ignore_index=True)


def _variable_findings(
    levels: pd.DataFrame, training: dict[str, Charting], names: list[str], present: list[int]
) -> list[str]:
    """Name each variable once for each fault, with the first week that has it. Units come first."""
    units, rare, absent = [], [], []
    for name, own in levels.groupby("variable", sort=False):
        usual, judged = training[str(name)], own[1:] if len(own) > 1 else own
        for row in judged[judged["off_scale"]][:1].to_dict("records"):
            units.append(
                f"{names[row['period']]}: {name} may be in another unit. Its median is "
                f"{row['median']:.3g}, and was {usual.median:.3g} {variables()[str(name)].unit} in "
                "training."
            )
        # A site's own earlier coverage says more than training's of whether its feed has changed.
        has_earlier = len(own) > 1 and present[0] >= MIN_CELL_SIZE
        earlier = own["coverage"].iloc[0] if has_earlier else usual.coverage
        is_rare = (judged["coverage"] < earlier / 2) & (earlier >= 0.5)
        if is_rare.any() and not own["coverage"].any():
            absent.append(str(name))
            continue
        for row in judged[is_rare][:1].to_dict("records"):
            rare.append(
                f"{names[row['period']]}: {row['coverage']:.0%} of the stays have {name}, against "
                f"{earlier:.0%} {'before' if has_earlier else 'in training'}."
            )
    if absent:
        rare.append(f"Hardly any stay has these, though most did in training: {', '.join(absent)}.")
    return [*units, *rare]


def _risk_findings(risks: pd.DataFrame, names: list[str]) -> list[str]:
    return [
        f"{names[row['period']]}: {row['task']} happened {row['observed_to_expected']:.2g} times "
        "as often as the model expected."
        for row in risks.to_dict("records")
        if row["is_miscalibrated"]
    ]
