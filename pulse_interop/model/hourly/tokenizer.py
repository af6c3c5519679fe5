"""The hourly network's input, for all the hours that are asked of a stay at once."""

from dataclasses import replace
from typing import Final

import numpy as np
import pyarrow as pa
import torch

from pulse_interop.model.hourly.direct import time_ramps
from pulse_interop.model.hourly.features import corrupted, patient_features, variable_features
from pulse_interop.model.hourly.history import NONE, History
from pulse_interop.model.hourly.statistics import COUNT, HOURS_SINCE, NEVER, Statistics, statistics
from pulse_interop.model.randomness import KeyedRandom
from pulse_interop.model.readings import Readings
from pulse_interop.model.settings import Augmentation
from pulse_interop.model.stays import EncodedStays, Floats, Integers
from pulse_interop.model.tokenizer import Tokenizer
from pulse_interop.model.tokens import Arrays, Basis, Tokens
from pulse_interop.schemas.cut import changes

# About so many events take as much memory as one prediction.
EVENTS_IN_A_PREDICTION: Final = 64


class HourlyTokenizer(Tokenizer):
    """Predictions must come in order of stay and hour, as `batches` gives them."""

    events_in_a_token = EVENTS_IN_A_PREDICTION
    is_dense = True

    def readings(self, events: pa.Table) -> Readings:
        return Readings.of(events).hourly(self.vocabulary)

    def batches(self, stays: EncodedStays, hours: Floats, device: torch.device) -> list[Integers]:
        order = np.lexsort((hours, stays.rows))
        sizes = EVENTS_IN_A_PREDICTION + changes(stays.rows[order]) * stays.lengths[order]
        batch = np.cumsum(sizes) // (self.event_budget(device) // 2)
        return np.split(order, np.flatnonzero(changes(batch)))[1:]

    def inputs(self, stays: EncodedStays, hours: Floats) -> tuple[Tokens, Basis]:
        is_first = changes(stays.rows)
        history = History.of(
            self.readable(stays[is_first].gathered()),
            np.cumsum(is_first) - 1,
            hours,
            self.vocabulary,
            draw_times=self.settings.draw_times,
        )
        found = statistics(history, hours, self.vocabulary)
        if "value" in self.settings.without:
            found[:, :COUNT] = 0
        if "time" in self.settings.without:
            found[:, COUNT], hours = 0, np.zeros_like(hours)
            found[:, HOURS_SINCE] *= found[:, HOURS_SINCE] == NEVER
        arrays: Arrays = {
            "statistics": found,
            "features": features(found),
            "patient": patient_features(stays.ages, stays.sexes, hours),
            "times": time_ramps(hours, stays.hours_before_icu),
        }
        tokens = Tokens([], arrays)
        variables = (history.newest != NONE).sum(1)
        return tokens, Basis(history.events, variables, np.ones(len(hours), dtype=bool))

    def training_inputs(
        self, stays: EncodedStays, hours: Floats, augmentation: Augmentation, random: KeyedRandom
    ) -> tuple[Tokens, int]:
        tokens, basis = self.inputs(stays, hours)
        generator = torch.Generator().manual_seed(random.number(f"noise {stays.rows[0]}"))
        clean = torch.from_numpy(tokens.arrays["features"])
        noisy = corrupted(clean, augmentation.noise, augmentation.variable_dropout, generator)
        arrays = tokens.arrays | {"corrupted": noisy.numpy()}
        if augmentation.direct_dropout:
            arrays["features"] = corrupted(clean, 0, augmentation.direct_dropout, generator).numpy()
        return replace(tokens, arrays=arrays), int(basis.events.sum())


def features(statistics_BSV: Statistics) -> Statistics:
    return variable_features(torch.from_numpy(statistics_BSV)).numpy()
