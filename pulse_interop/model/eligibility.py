"""At which hour each stay is predicted, and why some get no risk."""

from collections.abc import Sequence
from typing import Final

import numpy as np
import pyarrow as pa

from pulse_interop.model.inference import Outputs
from pulse_interop.model.stays import Floats, Integers
from pulse_interop.model.trained import TrainedModel
from pulse_interop.tasks.hours import USUAL_HOUR, Hours

MIN_EVENTS: Final = 10
MIN_VARIABLES: Final = 3
# An ICU charts about hourly, so an open stay with nothing for longer has not got that far.
SILENT_HOURS: Final = 4
_SECOND: Final = 1 / 3600


def schedule(model: TrainedModel, stays: pa.Table, hours: Hours | None) -> tuple[Integers, Floats]:
    """Return a row of `stays` and an hour for each prediction."""
    if hours is not None:
        return hours.of_stays(stays)
    days = stays["observed_until"].to_numpy()
    now = np.rint(days * 86_400e6) / 3_600e6
    # Rounding must not put the newest event after the prediction.
    now = np.where(now / 24 < days, np.nextafter(now, np.inf), now)
    is_open = stays["los"].is_null().to_numpy() & ~np.isnan(now)
    # The end of a finished stay tells of its outcome, so it never sets the hour.
    return np.arange(len(stays)), np.where(is_open, now, model.hours.nearest(USUAL_HOUR))


def reasons(
    model: TrainedModel,
    stays: pa.Table,
    hours: Floats,
    outputs: Outputs,
    tasks: Sequence[str] | None = None,
) -> pa.Array:
    """Say why each prediction is not given, or null. `stays` has a row for each."""
    age = stays["age"].to_numpy()
    stayed, recorded, lived = (
        stays[name].to_numpy() * 24 + _SECOND for name in ("los", "observed_until", "death_offset")
    )
    youngest, oldest = model.ages or (0, np.inf)
    trained = model.hours_for(tasks)
    faults = {
        f"outside the model's ages ({youngest:g} to {oldest:g})": (
            (age < youngest) | (np.floor(age) > oldest)
        ),
        f"outside the model's hours ({trained.in_words()})": ~trained.cover(hours),
        "died before this hour": lived < hours,
        "left the ICU before this hour": stayed < hours,
        "the record ends before this hour": recorded + SILENT_HOURS < hours,
        f"under {MIN_EVENTS} events that the model knows": outputs.events < MIN_EVENTS,
        f"under {MIN_VARIABLES} variables that the model knows": outputs.variables < MIN_VARIABLES,
        "more events than the model takes": ~outputs.fits,
    }
    first = np.select(list(faults.values()), list(range(len(faults))), -1)
    return pa.array(list(faults)).take(pa.array(first, mask=first < 0))
