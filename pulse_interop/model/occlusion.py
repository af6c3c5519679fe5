"""What moved one stay's risk: take something out, and predict again."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Final

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from pulse_interop.model.inference import predict
from pulse_interop.model.stays import Floats
from pulse_interop.model.trained import TrainedModel
from pulse_interop.schemas import gcs
from pulse_interop.schemas.cut import known_at
from pulse_interop.schemas.dataset import Dataset
from pulse_interop.schemas.events import EVENTS

_ROWS_AT_ONCE: Final = 250_000
_COLUMNS: Final = ["level", "variable", "hour", "value", "unit", "events", "effect", "risk_without"]


class Occlusion:
    """One stay at one hour, and one column of risks."""

    def __init__(
        self,
        model: TrainedModel,
        dataset: Dataset,
        stay_id: str,
        hour: float,
        task: str,
        withheld: Sequence[str] = (),
    ) -> None:
        self._model, self._hour, self._task = model, hour, task
        heads = (target.name for target in model.targets if task in target.risk_columns)
        self._tasks = [next(heads, task)]
        own = pc.field("stay_id") == stay_id
        read = [name for name in model.tokenizer.variables if name not in withheld]
        shards = dataset.clinical_shards(stay_ids=pa.array([stay_id]), variables=read)
        events = pa.concat_tables([EVENTS.empty_table(), *(one.cast(EVENTS) for one in shards)])
        events = events.filter(pc.field("event").isin(pa.array(read, pa.string())))
        draw_times = model.tokenizer.settings.draw_times
        self._events = known_at(events, hour, draw_times=draw_times)
        self._dataset = replace(dataset, stay_table=dataset.stay_table.filter(own), path=None)

    def effects(self, top: int) -> pd.DataFrame:
        """Return the effect of each variable, then of the events of the `top` variables.

        A variable's events within one hour go out together: a monitor's reading hardly matters
        while the next one stands in for it. An hour's volume is set to the usual flow instead,
        since a volume that is left out would read as an hour with no output at all.
        """
        events = self._events.select(["event", "offset", "value", "unit"]).to_pandas()
        events = events.rename(columns={"event": "variable"}).assign(hour=events["offset"] * 24)
        events["usual"] = np.nan
        [risk] = self._risks_without([events[:0]])
        variables = self._ranked(events, [events["variable"]], risk).drop(columns=["hour"])
        events["cell"] = np.ceil(events["hour"] - 1e-6)
        events["usual"] = self._usual_volumes(events)
        leading = events[events["variable"].isin(variables["variable"].head(top))]
        hours = self._ranked(leading, [leading["variable"], leading["cell"]], risk)
        levels = [variables.assign(level="variable"), hours.assign(level="event")]
        return pd.concat(levels, ignore_index=True)[_COLUMNS].assign(risk=risk)

    def _ranked(self, events: pd.DataFrame, keys: list[pd.Series], risk: float) -> pd.DataFrame:
        groups = events.groupby([key.to_numpy() for key in keys])
        found = groups.agg(
            variable=("variable", "first"),
            hour=("hour", "last"),
            value=("value", "median"),
            unit=("unit", "first"),
            events=("hour", "size"),
        )
        without = self._risks_without([group for _, group in groups])
        found = found.assign(risk_without=without, effect=risk - without)
        return found.sort_values("effect", key=np.abs, ascending=False, kind="stable")

    def _usual_volumes(self, events: pd.DataFrame) -> pd.Series:
        """Return the volume that would give each event's hour the median flow of training."""
        known = self._model.tokenizer.vocabulary.variables
        flows = {one.name: one.percentile(50) for one in known if one.is_volume and one.percentiles}
        since = events.groupby("variable")["cell"].diff().fillna(events["cell"])
        cells = since.groupby([events["variable"], events["cell"]])
        hours = cells.transform("first").clip(lower=1)
        return events["variable"].map(flows) * hours / cells.transform("size")

    def _without(self, removed: pd.DataFrame) -> pa.Table:
        """Return the events less those `removed`, of which a volume gets its `usual` value."""
        values, kept = self._events["value"].to_numpy().copy(), np.ones(len(self._events), bool)
        values[removed.index], kept[removed.index] = removed["usual"], removed["usual"].notna()
        # A GCS total that is left out would be added again from its parts.
        totals = removed.loc[removed["variable"] == gcs.TOTAL, "offset"]
        is_part = pc.is_in(self._events["event"], pa.array(list(gcs.NORMAL_PARTS))).to_numpy()
        kept &= ~(is_part & np.isin(self._events["offset"].to_numpy(), totals))
        column = self._events.column_names.index("value")
        return self._events.set_column(column, "value", pa.array(values, from_pandas=True)).filter(
            kept
        )

    def _risks_without(self, removals: list[pd.DataFrame]) -> Floats:
        """Predict for a copy of the stay without each set of events."""
        step = max(_ROWS_AT_ONCE // max(len(self._events), 1), 1)
        risks = [np.empty(0)]
        for start in range(0, len(removals), step):
            kept = [self._without(removed) for removed in removals[start : start + step]]
            names = pa.array(map(str, range(len(kept))), pa.string())
            owners = names.take(np.repeat(np.arange(len(kept)), list(map(len, kept))))
            stays = self._dataset.stay_table.take(np.zeros(len(kept), np.intp))
            copies = replace(
                self._dataset,
                stay_table=stays.set_column(0, "stay_id", names),
                event_shards=[
                    pa.concat_tables(kept).combine_chunks().set_column(0, "stay_id", owners)
                ],
            )
            found = predict(self._model, copies, self._hour, tasks=self._tasks, withheld=())
            risks.append(found.risks[self._task].to_numpy())
        return np.concatenate(risks)
