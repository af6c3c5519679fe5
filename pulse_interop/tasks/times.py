"""Times as whole seconds from admission, so that no window's edge depends on a float's last bit."""

from typing import Final, TypeAlias

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc

Mask: TypeAlias = npt.NDArray[np.bool_]

HOUR: Final = 3600
DAY: Final = 24 * HOUR
# The longest window, gap or wait for a prediction: ten years.
MAX_HOURS: Final = 87_600


def seconds(days: pa.ChunkedArray) -> npt.NDArray[np.float64]:
    """Null becomes NaN."""
    rounded: npt.NDArray[np.float64] = np.rint(days.to_numpy() * DAY)
    return rounded


def record_ends(stay_table: pa.Table) -> npt.NDArray[np.float64]:
    """Return how far each stay's record goes."""
    return seconds(pc.coalesce(stay_table["observed_until"], stay_table["los"]))
