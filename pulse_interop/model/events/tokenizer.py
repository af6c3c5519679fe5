"""Section 4.2's sequence of events, each with seven attributes."""

from functools import cached_property

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc

from pulse_interop.model.stays import EncodedStays, Floats
from pulse_interop.model.tokens import Arrays, Tokens
from pulse_interop.model.transformer import TransformerTokenizer
from pulse_interop.schemas.cut import positions, stay_starts


class EventTokenizer(TransformerTokenizer):
    earliest_offset = 0
    named_columns = ("unit", "amount_unit", "order_name", "order_description")

    def tokens(self, known: pa.Table, stays: EncodedStays, hours: Floats) -> Tokens:
        low, high = self._plausible[:, known["event"].to_numpy()]
        value = known["value"].to_numpy()
        events = known.filter(~((value < low) | (value > high)))
        events = events.filter(self._within_limit(events["stay_id"].to_numpy()))
        offset = events["offset"].to_numpy()
        dosed = pc.is_valid(events["amount"])
        arrays: Arrays = {
            "stay": events["stay_id"].to_numpy(),
            "variable": events["event"].to_numpy(),
            "value": pc.if_else(dosed, events["amount"], events["value"]).to_numpy(),
            "unit": pc.if_else(dosed, events["amount_unit"], events["unit"]).to_numpy(),
            "offset": offset,
            "position": positions(stay_starts(events), offset),
            "order_name": events["order_name"].to_numpy(),
            "order_description": events["order_description"].to_numpy(),
        }
        return self._packed(arrays, stays)

    @cached_property
    def _plausible(self) -> Floats:
        """The paper keeps the 1st to the 99th percentile, and for a drug all up to the 99th."""
        bounds = np.tile([[-np.inf], [np.inf]], len(self.vocabulary.variables))
        for index, variable in enumerate(self.vocabulary.variables):
            if variable.percentiles:
                low = -np.inf if variable.kind == "input" else variable.percentile(1)
                bounds[:, index] = low, variable.percentile(99)
        return bounds

    def _values(self, shard: pa.Table, variable: npt.NDArray[np.int32]) -> pa.ChunkedArray:
        """Every value is kept, since its unit is embedded beside it."""
        return shard["value"]
