"""Normal scores that go on rising beyond the most extreme values of training."""

from dataclasses import replace

import numpy as np

from pulse_interop.model.readings import Readings
from pulse_interop.model.stays import Floats
from pulse_interop.model.vocabulary import KnownVariable, Vocabulary


def scores(variable: KnownVariable, values: Floats) -> Floats:
    """Return each value's normal score, so that a potassium of 9 still lies above one of 7.5."""
    found = variable.scores(values)
    if not variable.percentiles:
        return found
    lowest, middle, highest = (
        variable.percentiles[0],
        variable.percentile(50),
        variable.percentiles[-1],
    )
    for edge, beyond in ((lowest, values < lowest), (highest, values > highest)):
        if beyond.any():
            # The logarithm keeps a value that is a hundred times too high from drowning the rest.
            excess = (values[beyond] - edge) / (abs(edge - middle) or abs(edge) or 1)
            found[beyond] += np.sign(excess) * np.minimum(np.log1p(3 * np.abs(excess)), 2)
    return found


def scored(readings: Readings, vocabulary: Vocabulary) -> Readings:
    found = np.empty_like(readings.value)
    for variable, rows in readings.by_variable():
        found[rows] = scores(vocabulary.variables[variable], readings.value[rows])
    return replace(readings, value=found)
