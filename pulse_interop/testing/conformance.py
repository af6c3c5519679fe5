"""What every adapter must do, as one check for its author's tests."""

import tempfile
from collections.abc import Iterator
from contextlib import closing
from itertools import pairwise
from pathlib import Path
from typing import Any, Final

import polars as pl

from pulse_interop.adapters.contract import Adapter, Frame
from pulse_interop.adapters.registry import open_adapter
from pulse_interop.harmonize.audit import REASONS, Fate
from pulse_interop.harmonize.engine.in_memory import convert_in_memory
from pulse_interop.harmonize.mapping import Mapping
from pulse_interop.harmonize.stays import IMPOSSIBLE_AGE, OPEN_SURVIVOR
from pulse_interop.schemas.dataset import Dataset
from pulse_interop.schemas.errors import InputError

_MISPLACED: Final = [
    REASONS[fate] for fate in (Fate.NO_STAY, Fate.NO_TIME, Fate.BEFORE_STAY, Fate.AFTER_STAY)
]
_UNUSABLE: Final = [
    REASONS[fate] for fate in (Fate.NO_NUMBER, Fate.UNIT_UNCERTAIN, Fate.IMPOSSIBLE)
]
# A rare item may have only bad rows by chance.
_ENOUGH_ROWS: Final = 10


def check_adapter(
    source: str | type[Adapter[Any]], sample: object, /, **options: object
) -> Dataset:
    """Convert a small `sample` with an adapter, and raise AssertionError listing what is wrong.

    `source` is the adapter's class, or its name if it is installed. Returns the dataset, for
    checks of your own.
    """
    __tracebackhide__ = True
    location = str(sample) if isinstance(sample, Path) else sample
    with closing(open_adapter(source, location, options)) as adapter:
        try:
            dataset = convert_in_memory(adapter, Mapping(adapter.mappings))
        except InputError as error:
            raise AssertionError(f"{adapter.name} does not convert its sample: {error}") from error
        charts = pl.concat(map(pl.DataFrame, dataset.shards())).filter(kind="chart")
        problems = [
            *_description(adapter),
            *_declarations(adapter, dataset),
            *_stays(dataset),
            *_records(dataset),
            *_pressures(charts),
            *_clocks(dataset, charts),
            *_independence(adapter, dataset),
            *_missing_input(adapter),
        ]
    if problems:
        raise AssertionError("\n- ".join([f"{adapter.name} does not conform:", *problems]))
    return dataset


def _description(adapter: Adapter[Any]) -> Iterator[str]:
    if not type(adapter).__doc__:
        yield "Its class needs a docstring, which `sources` shows."
    for name, field in adapter.options_type.model_fields.items():
        if not field.description:
            yield f"The option {name} needs a description, which `sources` shows."


def _declarations(adapter: Adapter[Any], dataset: Dataset) -> Iterator[str]:
    stays = dataset.stay_table
    for name in sorted(set(adapter.outcomes) & set(stays.column_names)):
        # A sample may well have no death.
        if name != "death_offset" and stays[name].null_count == stays.num_rows:
            yield f"It declares the outcome {name}, but no stay has one."
    if "diagnoses" in adapter.outcomes and not dataset.diagnosis_table.num_rows:
        yield "It declares diagnoses, but no stay has one."
    kinds = {kind for shard in dataset.shards(["kind"]) for kind in shard["kind"].unique().tolist()}
    for kind in sorted(kinds - set(adapter.kinds)):
        yield f'It yields records of the kind "{kind}", which `kinds` does not declare.'


def _stays(dataset: Dataset) -> Iterator[str]:
    audit = pl.DataFrame(dataset.audit_table).filter(table="stays")
    if 10 * audit.filter(note=IMPOSSIBLE_AGE)["rows"].sum() > dataset.stay_table.num_rows:
        yield "Many ages are impossible. Give `age` in years, not in days or months."
    if stays := audit.filter(note=OPEN_SURVIVOR)["rows"].sum():
        yield (
            f"It marks open stays as survivors ({stays:,}). Leave the death flags null until the "
            "patient has left, or set `is_open` to false if the stay is over."
        )


def _pressures(charts: pl.DataFrame) -> Iterator[str]:
    medians = dict(charts.group_by("event").agg(pl.median("value")).iter_rows())
    present = [name for name in ("dbp", "map", "sbp") if name in medians]
    for lower, higher in pairwise(present):
        if medians[lower] > medians[higher]:
            yield (
                f"The median {lower} ({medians[lower]:g}) is above the median {higher} "
                f"({medians[higher]:g}). Are the pressures swapped in the mapping?"
            )


def _clocks(dataset: Dataset, charts: pl.DataFrame) -> Iterator[str]:
    """Charting begins and ends with the stay, unless the two are timed in different zones."""
    hours = pl.col("offset").unique().sort() * 24
    spans = charts.group_by("stay_id").agg(
        first=hours.first(), last=hours.last(), usual_gap=hours.diff().median(), times=hours.len()
    )
    spans = spans.filter(pl.col("times") >= _ENOUGH_ROWS)
    spans = spans.join(pl.DataFrame(dataset.stay_table), "stay_id")
    margin, first = pl.col("usual_gap") + 1, pl.col("first")
    uncharted_end = pl.col("los") * 24 - pl.col("last")
    shifts = {
        "before": (first < -1) & (uncharted_end > margin),
        "after": (first > margin) & (uncharted_end < margin).fill_null(True),
    }
    for side, is_shifted in shifts.items():
        if 4 * len(shifted := spans.filter(is_shifted)) > 3 * len(spans):
            shift = shifted.select(first.abs().median()).item()
            yield (
                f"In most stays, charting begins about {shift:.0f} hours {side} admission. Are the "
                "stays and the records in different time zones? Give each time with its zone, as "
                "the source wrote it."
            )


def _records(dataset: Dataset) -> Iterator[str]:
    audit = pl.DataFrame(dataset.audit_table).filter(table="events")
    rows, reason = pl.col("rows"), pl.col("reason")
    if not dataset.manifest.counts["mapped_events"]:
        yield "No event is mapped to a variable. Do the mapping's codes match the records'?"
    for code in audit.filter(~pl.col("code").str.contains("/"))["code"].head(1):
        yield f'The code "{code}" does not name its system. Write system/code.'
    misplaced = audit.filter(reason.is_in(_MISPLACED))
    if 2 * misplaced["rows"].sum() > audit["rows"].sum():
        yield (
            f'Most records fall in no stay, chiefly as "{_commonest(misplaced)}". Offsets are in '
            "days, and ids must be the stays' own."
        )
    placed = audit.filter(
        pl.col("variable").is_not_null(), ~reason.is_in(_MISPLACED).fill_null(False)
    )
    for (code,), item in placed.group_by("code", maintain_order=True):
        lost = item.filter(reason.is_in(_UNUSABLE))
        if lost.select(rows.sum()).item() >= max(_ENOUGH_ROWS, item.select(rows.sum()).item() / 2):
            yield f'Most rows of {code} are dropped as "{_commonest(lost)}". Is its unit right?'


def _commonest(audit: pl.DataFrame) -> object:
    return audit.group_by("reason").agg(pl.sum("rows")).sort("rows", "reason")["reason"][-1]


def _independence(adapter: Adapter[Any], dataset: Dataset) -> Iterator[str]:
    """Read as a cluster does: each part by an instance of its own, in another order."""
    kind, parts = type(adapter), list(adapter.parts())
    if len(set(parts)) < len(parts):
        yield "`parts` names a part twice, so its records would count twice."

    class Scattered(kind):  # type: ignore[valid-type, misc]
        def parts(self) -> list[str]:
            return parts[::-1]

        def records(self, part: str) -> Iterator[Frame]:
            with closing(kind(adapter.location, adapter.options)) as fresh:
                yield from fresh.records(part)

    rule = "Each part must give the same records on its own, in any order and without `stays`"
    try:
        with closing(Scattered(adapter.location, adapter.options)) as scattered:
            again = convert_in_memory(scattered, Mapping(scattered.mappings))
    except Exception as error:
        yield f"{rule}, but one raised {error!r}."
        return
    if again.stay_table != dataset.stay_table or list(again.shards()) != list(dataset.shards()):
        yield f"{rule}, but a second conversion differed from the first."


def _missing_input(adapter: Adapter[Any]) -> Iterator[str]:
    with tempfile.TemporaryDirectory() as folder:
        try:
            lost = type(adapter)(str(Path(folder, "missing")), adapter.options)
        except Exception as error:
            yield f"`__init__` must not read, but on a missing input it raised {error!r}."
            return
        try:
            with closing(lost):
                lost.stays()
        except InputError:
            return
        except Exception as error:
            yield f"A missing input must raise InputError, not {error!r}."
