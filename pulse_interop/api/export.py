"""A dataset in the layouts that other tools read."""

import logging
from pathlib import Path
from typing import Any

import pyarrow as pa

from pulse_interop.api.inputs import as_dataset
from pulse_interop.api.labels import label_table
from pulse_interop.exports.meds import write_meds
from pulse_interop.exports.yaib import write_yaib
from pulse_interop.outputs import Output
from pulse_interop.schemas import written
from pulse_interop.schemas.dataset import Dataset
from pulse_interop.schemas.errors import InputError
from pulse_interop.schemas.labels import targets
from pulse_interop.tasks.label_files import DEFAULT_HOURS
from pulse_interop.tasks.labelling import label
from pulse_interop.tasks.splits import split

log = logging.getLogger(__name__)


def export(
    data: Any,
    to: str,
    out: str | Path,
    *,
    tasks: Any = None,
    hours: int = DEFAULT_HOURS,
    cohort: Any = None,
    splits: Any = None,
    seed: int = 0,
    like_yaib: bool = False,
    overwrite: bool = False,
    source: str | None = None,
    mapping: str | Path | None = None,
    **options: Any,
) -> Path:
    """Write the folder `out` for "meds" or "yaib", and return it.

    MEDS gets every event, the `splits`, and each task's labels. YAIB gets one task, by default ICU
    death in its own cohort; `like_yaib` copies its timing, which lets in what was not yet known.
    """
    to = to.lower()
    if to not in ("meds", "yaib"):
        raise InputError(f"Cannot export to {to!r}. Choose meds or yaib.")
    if like_yaib and to == "meds":
        raise InputError("--like-yaib is for --to yaib only.")
    if splits is not None and to == "yaib":
        raise InputError("--splits is for --to meds only: YAIB draws its own.")
    inputs = [data, tasks, cohort, splits, mapping, *options.values()]
    with (
        Output(out, written.EXPORT, overwrite, inputs).claimed() as output,
        as_dataset(data, source, mapping, options) as dataset,
    ):
        if to == "meds":
            parts = split(dataset.stay_table, splits, seed)
            write_meds(dataset, output.draft, parts, _meds_labels(dataset, tasks, hours, cohort))
        else:
            labels = _yaib_labels(dataset, tasks, hours, cohort)
            write_yaib(dataset, output.draft, labels, int(hours), like_yaib=like_yaib)
        output.publish()
    return Path(out).expanduser()


def _meds_labels(dataset: Dataset, tasks: Any, hours: int, cohort: Any) -> pa.Table:
    """Events are worth exporting even where no task can be labelled, unless one was asked for."""
    if tasks:
        return label_table(dataset, tasks, hours, cohort=cohort)
    labels = label(dataset, hours=hours, cohort=cohort).table
    log.info(f"{len(targets(labels))} tasks labelled, for a cohort of {labels.num_rows:,} stays.")
    return labels


def _yaib_labels(dataset: Dataset, tasks: Any, hours: int, cohort: Any) -> pa.Table:
    if hours != int(hours):
        raise InputError(f"YAIB's tables are hourly, so --hours must be whole, not {hours}.")
    usual = "mortality_icu" if "died_in_icu" in dataset.manifest.outcomes else "mortality_hospital"
    labels = label_table(dataset, tasks or usual, hours, cohort=cohort or "yaib")
    first, *others = targets(labels)
    if others or first.kind == "multilabel":
        raise InputError("YAIB's outcome table holds one label a stay. Name one such task.")
    log.info(f"The label is {first.name}, known for {len(labels.drop_null()):,} stays.")
    return labels
