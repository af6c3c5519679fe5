"""Labels for a dataset: computed from its records, or the user's own."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pyarrow as pa
import pyarrow.compute as pc

from pulse_interop.api.inputs import as_dataset
from pulse_interop.api.outputs import table_file
from pulse_interop.schemas.dataset import Dataset
from pulse_interop.schemas.errors import InputError
from pulse_interop.schemas.labels import targets
from pulse_interop.tables.output import write_table
from pulse_interop.tasks.cohorts import as_cohort, explain_empty, select
from pulse_interop.tasks.label_files import (
    DEFAULT_GAP,
    DEFAULT_HOURS,
    at_hour,
    flattened,
    label_hours,
    read_labels,
    requested_tasks,
)

if TYPE_CHECKING:
    import pandas as pd

    from pulse_interop.tasks.labelling import Labels

log = logging.getLogger(__name__)


def labels(
    data: Any,
    tasks: Any = None,
    hours: float = DEFAULT_HOURS,
    *,
    out: str | Path | None = None,
    cohort: Any = None,
    gap: float = DEFAULT_GAP,
    hospital_los: bool = False,
    overwrite: bool = False,
    source: str | None = None,
    mapping: str | Path | None = None,
    **options: Any,
) -> "pd.DataFrame":
    """Return `stay_id` and a column for each task that the data supports, for the cohort's stays.

    `tasks` holds built-in names and .toml files; by default, all 18. A label that the source cannot
    know is null. The frame's `attrs` hold the `attrition` and why each task is `unavailable`.
    """
    import pandas as pd

    path = table_file(out, overwrite)
    with as_dataset(data, source, mapping, options) as dataset:
        result = _computed(dataset, tasks, hours, cohort=cohort, gap=gap, hospital_los=hospital_los)
    table = result.table
    if path:
        _write(table, path)
    frame: pd.DataFrame = table.to_pandas(types_mapper={pa.int8(): pd.Int8Dtype()}.get)
    frame.attrs = {
        "hours": hours,
        "attrition": result.attrition,
        "unavailable": result.unavailable,
        "classes": {target.name: list(target.classes) for target in targets(table)},
    }
    return frame


def label_table(
    dataset: Dataset,
    tasks: Any = None,
    hours: float | None = None,
    labels: Any = None,
    *,
    cohort: Any = None,
) -> pa.Table:
    """Return the cohort's labels to train or evaluate on: the user's `labels`, or computed ones."""
    if labels is not None:
        return _brought(dataset, labels, requested_tasks(tasks), hours, cohort)
    result = _computed(dataset, tasks, DEFAULT_HOURS if hours is None else hours, cohort=cohort)
    _log_cohort(dataset, result.table, result.attrition)
    if result.unavailable:
        level = logging.WARNING if tasks else logging.INFO
        log.log(level, f"Left out: {_by_reason(result.unavailable)}.")
    return result.table


def _computed(dataset: Dataset, tasks: Any, hours: float, **settings: Any) -> "Labels":
    # Needs Polars and pydantic, which a host that trains from a label file may lack.
    from pulse_interop.tasks.labelling import label

    result = label(dataset, tasks, hours, **settings)
    if result.table.num_rows == 0:
        raise InputError(explain_empty(dataset, result.attrition))
    if not targets(result.table):
        raise InputError(f"No task can be labelled: {_by_reason(result.unavailable)}.")
    return result


def _write(table: pa.Table, out: Path) -> None:
    is_csv = out.suffix.lower() == ".csv"
    write_table(flattened(table) if is_csv else table, out)
    if is_csv and (hours := label_hours(table)) != DEFAULT_HOURS:
        log.warning(f"A CSV file does not keep its hour: pass --hours {hours:g} with it.")


def _by_reason(unavailable: Mapping[str, str]) -> str:
    tasks: dict[str, list[str]] = {}
    for task, reason in unavailable.items():
        tasks.setdefault(reason, []).append(task)
    return "; ".join(f"{', '.join(names)}, since {reason}" for reason, names in tasks.items())


def _brought(
    dataset: Dataset, labels: Any, tasks: list[str], hours: float | None, cohort: Any
) -> pa.Table:
    table = read_labels(labels, dataset.stay_table, tasks)
    computed = b"hours" in (table.schema.metadata or {})
    hours = label_hours(table) if hours is None else hours
    if computed and hours != label_hours(table):
        raise InputError(
            f"The labels were made for hour {label_hours(table):g}, not {hours:g}. "
            f"Make them again with --hours {hours:g}."
        )
    # A table from `labels` holds its own cohort already.
    selection = select(dataset, as_cohort(cohort or ("all" if computed else None)), hours)
    rows = pc.index_in(dataset.stay_table["stay_id"], table["stay_id"]).filter(selection.kept)
    table = at_hour(table.take(rows.drop_null()), hours)
    attrition = selection.attrition | {"not in the labels": rows.null_count}
    if table.num_rows == 0:
        raise InputError(explain_empty(dataset, attrition))
    _log_cohort(dataset, table, attrition)
    return table


def _log_cohort(dataset: Dataset, table: pa.Table, attrition: Mapping[str, int]) -> None:
    removed = "; ".join(f"{rule}: {count:,}" for rule, count in attrition.items() if count)
    log.info(
        f"Cohort: {table.num_rows:,} of {dataset.stay_table.num_rows:,} stays"
        + (f" (removed, {removed})." if removed else ".")
    )
