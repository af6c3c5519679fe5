"""Whether a model makes clinical sense: where the risk goes as a real stay is changed."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa

import pulse_interop as pi
from pulse_interop.model.inference import predict
from pulse_interop.schemas.cut import known_at
from pulse_interop.schemas.events import EVENTS
from pulse_interop.schemas.variables import variables

# Each variable's normal value, and one that threatens life.
MOVES = {
    "k": (4, 7.5),
    "ph": (7.4, 7),
    "lact": (1, 10),
    "crea": (0.9, 6),
    "map": (85, 40),
    "o2sat": (97, 75),
    "tgcs": (15, 3),
}
COLLAPSE = {"map": 35, "sbp": 55, "hr": 150, "o2sat": 70, "tgcs": 3}


class Probe:
    """The stays that were in the ICU at an hour, with what the model reads of them."""

    def __init__(self, model: pi.Model, dataset: pi.Dataset, hour: float = 24) -> None:
        self.model, self.hour = model.trained, hour
        stays = dataset.stay_table
        stays = stays.filter(stays["observed_until"].to_numpy() * 24 >= hour)
        shards = (known_at(shard, hour) for shard in dataset.clinical_shards())
        events = pa.concat_tables(shards).to_pandas()
        is_read = events["event"].isin(self.model.tokenizer.variables)
        self.events = events[is_read & events["stay_id"].isin(stays["stay_id"].to_pylist())]
        self.dataset = replace(dataset, stay_table=stays, path=None)

    def risks(self, values: Mapping[str, float], hours: float) -> np.ndarray:
        """Return the risks of death if the variables had these values for the last `hours`."""
        events, now = self.events, self.hour / 24
        is_recent = events["offset"] > now - hours / 24 + 1e-9
        changed = events["event"].map(values).where(is_recent)
        added = [
            pd.DataFrame({"stay_id": self.dataset.stay_table["stay_id"].to_pylist()}).assign(
                event=name, value=value, unit=variables()[name].unit, offset=now, known_offset=now
            )
            for name, value in values.items()
        ]
        events = pd.concat([events.assign(value=changed.fillna(events["value"])), *added])
        events = events.sort_values("stay_id", kind="stable")
        shard = pa.Table.from_pandas(events, EVENTS, preserve_index=False)
        found = predict(
            self.model, replace(self.dataset, event_shards=[shard]), self.hour, withheld=()
        )
        return found.risks["mortality_hospital"].to_numpy()

    def moved(self, variable: str, hours: float) -> tuple[np.ndarray, np.ndarray]:
        """Return the risks with the variable normal, and with it life-threatening."""
        normal, threatening = MOVES[variable]
        return self.risks({variable: normal}, hours), self.risks({variable: threatening}, hours)
