"""Find the variables whose values at a site are plainly on another scale than in training."""

import logging
from typing import Final

import numpy as np
import pyarrow as pa

from pulse_interop.model.readings import Readings
from pulse_interop.model.stays import EncodedStays, Floats, Integers
from pulse_interop.model.tokenizer import Tokenizer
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
    typical: dict[int, list[Floats]] = {}
    for batch in stays.batches(1 << 20):
        known = tokenizer.known(stays[batch].gathered(), np.full(len(stays[batch]), hours))
        medians = _stay_medians(tokenizer.readings(known))
        for index, rows in medians.by_variable():
            typical.setdefault(index, []).append(medians.value[rows])

    names = []
    for index, parts in sorted(typical.items()):
        variable, values = tokenizer.vocabulary.variables[index], np.concatenate(parts)
        if _is_off_scale(variable, values):
            names.append(variable.name)
            logger.warning(
                f"{variable.name} is withheld from the model: its median here is "
                f"{np.median(values):.3g}, and was {variable.percentile(50):.3g} "
                f"{variable.unit or ''} in training. Check its unit in the mapping."
            )
    return tuple(names)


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
