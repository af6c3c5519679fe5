"""At which hour each stay is predicted, and why some get no risk."""

from collections.abc import Iterable
from typing import Final

import numpy as np
import pyarrow as pa

from pulse_interop.model.inference import Outputs
from pulse_interop.model.stays import Floats, Integers
from pulse_interop.model.trained import TrainedModel
from pulse_interop.schemas.errors import InputError

USUAL_HOUR: Final = 24
MIN_EVENTS: Final = 10
MIN_VARIABLES: Final = 3
# An ICU charts about hourly, so an open stay with nothing for longer has not got that far.
SILENT_HOURS: Final = 2
_SECOND: Final = 1 / 3600


def schedule(
    model: TrainedModel, stays: pa.Table, hours: float | Iterable[float] | None
) -> tuple[Integers, Floats]:
    """Return a row of `stays` and an hour for each prediction."""
    rows = np.arange(stays.num_rows)
    if hours is not None:
        asked = _asked_hours(hours)
        return np.repeat(rows, len(asked)), np.tile(asked, len(rows))
    earliest, latest = model.hours or (0, np.inf)
    days = stays["observed_until"].to_numpy()
    now = np.rint(days * 86_400e6) / 3_600e6
    # Rounding must not put the newest event after the prediction.
    now = np.where(now / 24 < days, np.nextafter(now, np.inf), now)
    is_open = stays["los"].is_null().to_numpy() & ~np.isnan(now)
    # The end of a finished stay tells of its outcome, so it never sets the hour.
    return rows, np.where(is_open, np.minimum(now, latest), np.clip(USUAL_HOUR, earliest, latest))


def reasons(model: TrainedModel, stays: pa.Table, hours: Floats, outputs: Outputs) -> pa.Array:
    """Say why each prediction is not given, or null. `stays` has a row for each."""
    age = stays["age"].to_numpy()
    stayed, recorded, lived = (
        stays[name].to_numpy() * 24 + _SECOND for name in ("los", "observed_until", "death_offset")
    )
    youngest, oldest = model.ages or (0, np.inf)
    earliest, latest = model.hours or (0, np.inf)
    faults = {
        f"outside the model's ages ({_span(youngest, oldest)})": (
            (age < youngest) | (np.floor(age) > oldest)
        ),
        f"outside the model's hours ({_span(earliest, latest)})": (
            (hours < earliest) | (hours > latest)
        ),
        "died before this hour": lived < hours,
        "left the ICU before this hour": stayed < hours,
        "the record ends before this hour": recorded + SILENT_HOURS < hours,
        f"under {MIN_EVENTS} events that the model knows": outputs.events < MIN_EVENTS,
        f"under {MIN_VARIABLES} variables that the model knows": outputs.variables < MIN_VARIABLES,
        "more events than the model takes": ~outputs.fits,
    }
    first = np.select(list(faults.values()), list(range(len(faults))), -1)
    return pa.array(list(faults)).take(pa.array(first, mask=first < 0))


def _asked_hours(hours: float | Iterable[float]) -> Floats:
    try:
        several = isinstance(hours, Iterable) and not isinstance(hours, str)
        asked = np.array(list(hours) if several else [hours], dtype=np.float64)  # type: ignore[arg-type]
        if asked.ndim == 1 and len(asked) and ((asked > 0) & (asked < 1e5)).all():
            return np.unique(asked)
    except (TypeError, ValueError):
        pass
    raise InputError(f"Give one or more numbers of hours after ICU admission, not {hours!r}.")


def _span(low: float, high: float) -> str:
    return f"{low:g}" if low == high else f"{low:g} to {high:g}"
