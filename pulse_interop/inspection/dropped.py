"""Which of a stay's mapped results did not reach the model as they were recorded."""

from collections.abc import Mapping
from typing import Final

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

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
    model: TrainedModel, dataset: Dataset, stays: pa.Table, far_beyond: pa.Table | None = None
) -> pd.DataFrame:
    """List the `stay` (a row of `stays`), `variable`, `reason` and `known_hour` of each.

    They are those that conversion dropped, and those that a prediction found `far_beyond`.
    """
    read = gcs.with_gcs_parts(model.tokenizer.variables)
    listed = dataset.dropped_table.filter(pc.field("variable").isin(pa.array(read, pa.string())))
    if far_beyond:
        far_beyond = far_beyond.append_column("reason", pa.repeat(FAR_BEYOND, len(far_beyond)))
        listed = pa.concat_tables([listed, far_beyond], promote_options="default")
    columns = {
        "stay": pc.index_in(listed["stay_id"], stays["stay_id"].combine_chunks()),
        "variable": listed["variable"],
        "reason": listed["reason"],
        "known_hour": pc.multiply(listed["known_offset"], 24),
    }
    dropped: pd.DataFrame = pa.table(columns).drop_null().to_pandas()
    return dropped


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
