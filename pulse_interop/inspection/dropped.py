"""Which of a stay's mapped results did not reach the model as they were recorded."""

from collections.abc import Mapping
from typing import Final

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from pulse_interop.model.charting import measurement_batches
from pulse_interop.model.stays import Floats, Integers, ranks
from pulse_interop.model.trained import TrainedModel
from pulse_interop.schemas import gcs
from pulse_interop.schemas.dataset import Dataset
from pulse_interop.tasks.times import MAX_HOURS

# A dataset notes a variable's first dropped result of each day, so this covers the last day's.
NAMED_FOR_HOURS: Final = 48
FAR_BEYOND: Final = "far beyond anything in training"
_STAY_HOURS: Final = 4 * MAX_HOURS


def dropped_results(
    model: TrainedModel, dataset: Dataset, stays: pa.Table, hours: float = np.inf
) -> pd.DataFrame:
    """List the `stay` (a row of `stays`), `variable`, `reason` and `known_hour` of each."""
    read = gcs.with_gcs_parts(model.tokenizer.variables)
    listed = dataset.dropped_table.filter(pc.field("variable").isin(pa.array(read, pa.string())))
    columns = {
        "stay": pc.index_in(listed["stay_id"], stays["stay_id"].combine_chunks()),
        "variable": listed["variable"],
        "reason": listed["reason"],
        "known_hour": pc.multiply(listed["known_offset"], 24),
    }
    in_conversion: pd.DataFrame = pa.table(columns).drop_null().to_pandas()
    return pd.concat([in_conversion, *_far_beyond(model, dataset, stays, hours)], ignore_index=True)


def _far_beyond(
    model: TrainedModel, dataset: Dataset, stays: pa.Table, hours: float
) -> list[pd.DataFrame]:
    limits = {name: charting.limits for name, charting in model.charting.items()}
    found = []
    for values in measurement_batches(dataset, stays, hours) if limits else ():
        variable = values["variable"].cat
        each = np.array([limits.get(name, (-np.inf, np.inf)) for name in variable.categories])
        low, high = each[variable.codes].T
        beyond = values[(values["value"] < low) | (values["value"] > high)]
        found.append(beyond[["stay", "variable", "known_hour"]].assign(reason=FAR_BEYOND))
    return found


def describe_dropped(
    dropped: pd.DataFrame, withheld: Mapping[str, str], rows: Integers, hours: Floats
) -> pa.Array:
    """Say for each prediction, a stay's row and an hour, what was lately dropped; or null.

    `withheld` gives the reason of each variable that no stay's prediction could use.
    """
    keys = rows * float(_STAY_HOURS) + hours
    order = np.argsort(keys, kind="stable")
    # Each prediction points to one of the distinct texts, so a million hours share a few strings.
    texts = ["; ".join(f"{name}: {reason}" for name, reason in withheld.items())]
    chosen = np.zeros(len(rows), dtype=np.int64)
    for (name, reason), own in dropped.groupby(["variable", "reason"], observed=True):
        since = own["stay"].to_numpy() * float(_STAY_HOURS) + own["known_hour"].to_numpy() - 1e-4
        first, stop = np.searchsorted(keys[order], [since, since + NAMED_FOR_HOURS])
        affected = order[np.unique(np.repeat(first, stop - first) + ranks(stop - first))]
        earlier, places = np.unique(chosen[affected], return_inverse=True)
        chosen[affected] = len(texts) + places
        texts += [f"{texts[one]}; {name}: {reason}".removeprefix("; ") for one in earlier]
    return pa.array([text or None for text in texts], pa.string()).take(chosen)
