"""Values in their variables' units. What cannot be converted for certain is not guessed."""

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc

from pulse_interop.harmonize.audit import Fate
from pulse_interop.harmonize.items import Catalogue
from pulse_interop.harmonize.rows import Indices, Numbers, Rows, sort_key
from pulse_interop.schemas.variables import variables

# Removes a conversion's rounding noise, so that 98.6 °F is exactly 37 °C at a label's threshold.
_DECIMALS = 9
_NOT_GIVEN = ("no", "n", "false", "off", "none", "stopped", "not given")


def convert_values(rows: Rows, catalogue: Catalogue) -> tuple[Numbers, npt.NDArray[np.int8]]:
    """Return each row's canonical value, or NaN, and its fate."""
    by_item = catalogue.traits
    values = rows.value.copy()
    fates = np.zeros(len(values), np.int8)

    scaled = _rows_of((by_item["factor"] != 1) | (by_item["shift"] != 0), rows)
    items = rows.item[scaled]
    with np.errstate(over="ignore"):
        converted = values[scaled] * by_item["factor"][items] + by_item["shift"][items]
        values[scaled] = converted.round(_DECIMALS)

    fractions = _rows_of(by_item["fraction_is_percent"], rows)
    fractions = fractions[values[fractions] <= 1]
    values[fractions] = (values[fractions] * 100).round(_DECIMALS)
    fates[fractions] = Fate.FRACTION

    def possible(chosen: Indices | slice) -> npt.NDArray[np.bool_]:
        items, value = rows.item[chosen], values[chosen]
        return (value >= by_item["minimum"].take(items)) & (value <= by_item["maximum"].take(items))

    rates = _rows_of(by_item["per_weight"], rows)
    if len(rates):
        weighings = _rows_of(catalogue.where("variable", "weight"), rows)
        weights = _weights(rows, values, rates, weighings[possible(weighings)])
        values[rates] = (values[rates] / weights).round(_DECIMALS)

    # A stopped infusion is stopped in any unit and at any weight.
    treatments = _rows_of(by_item["is_treatment"], rows)
    words = pc.utf8_lower(rows.text.take(treatments).dictionary_decode())
    denied = pc.is_in(words, pa.array(_NOT_GIVEN)).to_numpy(zero_copy_only=False)
    values[treatments[(rows.value[treatments] == 0) | denied]] = 0

    unusable = np.flatnonzero(~possible(slice(None)))
    fates[unusable] = _explain(rows, values, unusable, catalogue)
    values[unusable] = np.nan
    return values, fates


def _rows_of(marked_items: npt.NDArray[np.bool_], rows: Rows) -> Indices:
    return np.flatnonzero(marked_items.take(rows.item))


def _weights(rows: Rows, values: Numbers, rates: Indices, weighings: Indices) -> Numbers:
    """Return each rate's own weight, or else the last one known by then; never a later one."""
    weight = variables()["weight"]
    own = rows.weight[rates]
    own = np.where((own >= weight.minimum) & (own <= weight.maximum), own, np.nan)
    if not len(weighings):
        return own
    both = np.concatenate([weighings, rates])
    keys = sort_key(rows.stay[both], rows.known[both])
    weighed, asked = keys[: len(weighings)], keys[len(weighings) :]
    order = np.lexsort((values[weighings], rows.offset[weighings], weighed))
    earlier = np.searchsorted(weighed[order], asked, side="right")
    latest = weighings[order][earlier - 1]
    found = (earlier > 0) & (rows.stay[latest] == rows.stay[rates])
    return np.where(np.isnan(own) & found, values[latest], own)


def _explain(
    rows: Rows, values: Numbers, unusable: Indices, catalogue: Catalogue
) -> npt.NDArray[np.int8]:
    items = rows.item[unusable]
    causes = [
        np.isnan(rows.value[unusable]),
        np.isnan(catalogue.traits["factor"]).take(items),
        np.isnan(values[unusable]),
    ]
    withheld = [Fate.KEPT, Fate.VALUE_UNIT_UNCERTAIN, Fate.VALUE_NO_WEIGHT, Fate.VALUE_IMPOSSIBLE]
    dropped = [Fate.NO_NUMBER, Fate.UNIT_UNCERTAIN, Fate.UNIT_UNCERTAIN, Fate.IMPOSSIBLE]
    cause = np.select(causes, range(len(causes)), len(causes))
    needs_value = catalogue.traits["needs_value"].take(items)
    return np.where(needs_value, np.take(dropped, cause), np.take(withheld, cause))
