"""Find the variables that are on another scale than in training, and single values far off it."""

import logging
from typing import Final

import numpy as np
import pyarrow as pa

from pulse_interop.model.readings import Readings
from pulse_interop.model.stays import EncodedStays, Floats, Integers
from pulse_interop.model.tokenizer import Tokenizer
from pulse_interop.model.trained import TrainedModel
from pulse_interop.model.vocabulary import KnownVariable

logger = logging.getLogger(__name__)

# With fewer, a wrong unit cannot be told from very sick patients.
MIN_PATIENTS: Final = 10
SAMPLED_PATIENTS: Final = 1000
FACTOR: Final = 2
STRAY_SHARE: Final = 0.02


def sampled_stays(stay_table: pa.Table) -> Integers:
    """Return the rows of a sample of stays, one for each of some patients."""
    patients = stay_table["patient_id"].combine_chunks().dictionary_encode().indices.to_numpy()
    _, rows = np.unique(patients, return_index=True)
    return rows[:: -(-len(rows) // SAMPLED_PATIENTS)] if len(rows) >= MIN_PATIENTS else rows[:0]


def off_scale(tokenizer: Tokenizer, stays: EncodedStays, hours: float) -> tuple[str, ...]:
    """Name the variables to withhold, with a warning for each."""
    guard = ScaleGuard(tokenizer, hours)
    guard.add(stays)
    guard.warn()
    return guard.off_scale


class ScaleGuard:
    """Judges each variable by its median in each of the stays that have been added so far."""

    def __init__(self, tokenizer: Tokenizer, hours: float) -> None:
        self._tokenizer, self._hours = tokenizer, hours
        self._medians: dict[int, Floats] = {}
        self._suspects: list[tuple[KnownVariable, Floats]] = []

    @property
    def off_scale(self) -> tuple[str, ...]:
        return tuple(variable.name for variable, _ in self._suspects)

    def add(self, stays: EncodedStays) -> None:
        tokenizer = self._tokenizer
        for batch in stays.batches(1 << 20):
            known = tokenizer.known(
                stays[batch].gathered(), np.full(len(stays[batch]), self._hours)
            )
            medians = _stay_medians(tokenizer.readings(known))
            for index, rows in medians.by_variable():
                self._medians[index] = np.append(self._medians.get(index, []), medians.value[rows])
        variables = tokenizer.vocabulary.variables
        judged = ((variables[index], values) for index, values in sorted(self._medians.items()))
        self._suspects = [pair for pair in judged if _is_off_scale(*pair)]

    def warn(self) -> None:
        for variable, values in self._suspects:
            logger.warning(
                f"{variable.name} is withheld from the model: its median here is "
                f"{np.median(values):.3g}, and was {variable.percentile(50):.3g} "
                f"{variable.unit or ''} in training. Check its unit in the mapping."
            )


def far_beyond(model: TrainedModel, events: pa.Table) -> pa.Table:
    """Return the encoded events whose values are far beyond anything in training."""
    limits = {name: charting.limits for name, charting in model.charting.items()}
    names = model.tokenizer.vocabulary.names
    low, high = np.array([limits.get(name, (-np.inf, np.inf)) for name in names]).T
    variable, value = events["event"].to_numpy(), events["value"].to_numpy()
    return events.take(np.flatnonzero((value < low[variable]) | (value > high[variable])))


def _stay_medians(readings: Readings) -> Readings:
    readings = readings[~np.isnan(readings.value)]
    firsts, lengths = readings.runs()
    each = readings[firsts]
    return Readings(each.variable, each.stay, each.hour, readings.medians(firsts, lengths))


def _is_off_scale(variable: KnownVariable, values: Floats) -> bool:
    """Whether clearly most patients are outside the training range, and by a multiple."""
    if len(values) < MIN_PATIENTS or not variable.percentiles:
        return False
    low, middle, high = (variable.percentile(level) for level in (1, 50, 99))
    above = values > max(high, middle * FACTOR)
    below = (values < min(low, middle / FACTOR)) & (values != 0)
    # Half, and two standard errors more.
    most = 0.5 + len(values) ** -0.5
    # A wrong unit moves everyone. A more sensitive assay adds low values, and keeps the high ones.
    strays = (values < middle if above.mean() > most else values > middle).mean()
    return bool(max(above.mean(), below.mean()) > most and strays <= STRAY_SHARE)
