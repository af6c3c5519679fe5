"""Values in their variables' units. What cannot be converted for certain is not guessed."""

import numpy as np
import numpy.typing as npt

from pulse_interop.harmonize.audit import Fate
from pulse_interop.harmonize.events.availability import dated_rows
from pulse_interop.harmonize.events.items import Catalogue
from pulse_interop.harmonize.events.rows import Fates, Numbers, Rows, sort_key
from pulse_interop.harmonize.times import Indices
from pulse_interop.schemas.variables import variables

# Removes a conversion's rounding noise, so that 98.6 °F is exactly 37 °C at a label's threshold.
_DECIMALS = 9


def convert_values(rows: Rows, catalogue: Catalogue, void: Indices) -> tuple[Numbers, Fates]:
    """Return each row's canonical value, or NaN, and its fate. `void` rows give no weight."""
    by_item = catalogue.traits
    values = rows.value.copy()
    fates = np.zeros(len(values), np.int8)
    fates[dated_rows(rows)] = Fate.DAY_END

    scaled = rows.of((by_item["factor"] != 1) | (by_item["shift"] != 0))
    items = rows.item[scaled]
    with np.errstate(over="ignore"):
        converted = values[scaled] * by_item["factor"][items] + by_item["shift"][items]
        values[scaled] = converted.round(_DECIMALS)

    fractions = rows.of(by_item["fraction_is_percent"])
    fractions = fractions[values[fractions] <= 1]
    values[fractions] = (values[fractions] * 100).round(_DECIMALS)
    fates[fractions] = Fate.FRACTION

    def possible(chosen: Indices | slice) -> npt.NDArray[np.bool_]:
        items, value = rows.item[chosen], values[chosen]
        return (value >= by_item["minimum"].take(items)) & (value <= by_item["maximum"].take(items))

    rates = rows.of(by_item["per_weight"])
    if len(rates):
        weighings = rows.of(catalogue.where("variable", "weight"))
        weights = _weights(
            rows, values, rates, weighings[possible(weighings) & ~np.isin(weighings, void)]
        )
        values[rates] = (values[rates] / weights).round(_DECIMALS)

    unusable = np.flatnonzero(~possible(slice(None)))
    # The greater fate is the graver one.
    fates[unusable] = np.maximum(fates[unusable], _explain(rows, values, unusable, catalogue))
    values[unusable] = np.nan
    return values, fates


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


def _explain(rows: Rows, values: Numbers, unusable: Indices, catalogue: Catalogue) -> Fates:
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
