"""The table of each stay's risks and labels, which only `--predictions` writes."""

from collections.abc import Sequence

import pyarrow as pa

from pulse_interop.evaluation.comparators import Comparator
from pulse_interop.schemas.labels import KEYS
from pulse_interop.tasks.label_columns import flattened
from pulse_interop.tasks.labels import Labels


def prediction_table(
    labels: Labels, risks: pa.Table, comparators: Sequence[Comparator] = ()
) -> pa.Table:
    """Risks are named as `predict` names them, so that `--compare` takes the table."""
    names = [*KEYS, *(column for task in labels.targets for column in task.risk_columns)]
    columns = {name: (labels.table if name in KEYS else risks)[name] for name in names}
    answers = flattened(labels.table).drop_columns(list(KEYS))
    columns |= {f"label.{name}": answers[name] for name in answers.column_names}
    for comparator in comparators:
        for task, values in comparator.values.items():
            for name, column in zip(task.risk_columns, values.T, strict=True):
                columns[f"{comparator.name}.{name}"] = pa.array(column, from_pandas=True)
    return pa.table(columns)
