"""Whether a treatment was given, whatever its row's code says."""

from typing import Final

import numpy as np
import pyarrow as pa

from pulse_interop.adapters.columns import constant, either
from pulse_interop.harmonize.audit import Fate
from pulse_interop.harmonize.events.items import Catalogue
from pulse_interop.harmonize.events.placement import EARLIEST
from pulse_interop.harmonize.events.rows import Fates, Numbers, Rows
from pulse_interop.harmonize.terms import meaning_of
from pulse_interop.harmonize.times import MICROS_PER_MINUTE, Indices
from pulse_interop.harmonize.units import amount_per_minute

_DENIALS: Final = ("no", "n", "false", "off", "none")
# An amount so many times off its rate was written in another unit.
_CONTRADICTION: Final = 100


def judge_treatments(rows: Rows, values: Numbers, fates: Fates, catalogue: Catalogue) -> None:
    """Set `values` to 0 where nothing was given, and correct the rows' amounts and modes."""
    treatments = rows.of(catalogue.where("kind", "input") | catalogue.traits["is_treatment"])
    if not len(treatments):
        return
    # A stopped infusion is stopped in any unit and at any weight.
    stopped = treatments[rows.value[treatments] == 0]
    values[stopped], fates[stopped] = 0, Fate.KEPT
    _withhold_contradicted_amounts(rows, treatments, fates, catalogue)
    switched_off = _judge_ventilator_modes(rows, fates, catalogue)
    withheld = np.concatenate([_not_given(rows, treatments, catalogue), switched_off])
    values[withheld], fates[withheld] = 0, Fate.NOT_GIVEN


def _not_given(rows: Rows, treatments: Indices, catalogue: Catalogue) -> Indices:
    """What was held or stopped counts only where its row shows that it ran before."""
    items = rows.item[treatments]
    texts, index = rows.distinct_texts(treatments)
    said = np.array([_outcome_in(text) for text in texts], object)[index]
    has_dose = (rows.value[treatments] > 0) | (rows.amount[treatments] > 0)
    lasted = rows.end[treatments] > rows.offset[treatments]
    # A held dose is often charted with the dose that was ordered.
    ran = lasted & (has_dose | catalogue.where("kind", "procedure")[items])
    held = catalogue.where("outcome", "held")[items] | (said == "held")
    stopped = catalogue.where("outcome", "stopped")[items] | (said == "stopped")
    withheld = (said == "not done") | (held & ~ran) | (stopped & ~has_dose & ~lasted)
    return treatments.compress(withheld)


def _outcome_in(text: str | None) -> str | None:
    is_denial = (text or "").strip().casefold() in _DENIALS
    return "not done" if is_denial else meaning_of(text, "statuses.csv")


def _judge_ventilator_modes(rows: Rows, fates: Fates, catalogue: Catalogue) -> Indices:
    """Mark the modes that are not invasive, and return the rows whose ventilator was not in use."""
    ventilation = rows.of(catalogue.where("variable", "mech_vent"))
    texts, index = rows.distinct_texts(ventilation)
    meanings = [meaning_of(text, "ventilator_modes.csv") if text else "invasive" for text in texts]
    modes = np.array(meanings, object)[index]
    fates[ventilation[~modes.astype(bool)]] = Fate.UNKNOWN_MODE
    if any(mode == "noninvasive" != text for mode, text in zip(meanings, texts, strict=True)):
        by_mask = np.zeros(len(fates), bool)
        by_mask[ventilation[modes == "noninvasive"]] = True
        rows.text = either(pa.array(by_mask), constant("noninvasive", len(fates)), rows.text)
    return ventilation.compress(modes == "off")


def _withhold_contradicted_amounts(
    rows: Rows, treatments: Indices, fates: Fates, catalogue: Catalogue
) -> None:
    """Withhold an amount that is negative, or far from its rate times its duration."""
    minutes = (rows.end[treatments] - rows.offset[treatments]) / MICROS_PER_MINUTE
    # The start of a row at the earliest offset may have been moved there.
    timed = (
        (minutes > 0) & (rows.offset[treatments] > EARLIEST) & (rows.offset_day[treatments] == 0)
    )
    has_both = timed & (rows.value[treatments] > 0) & (rows.amount[treatments] > 0)
    infusions = treatments[has_both]
    items, index = np.unique(rows.item[infusions], return_inverse=True)
    units = (catalogue.meanings[item] for item in items)
    scales = [amount_per_minute(one.source_unit, one.amount_unit) for one in units]
    factor = np.array([scale.factor if scale else np.nan for scale in scales])[index]
    per_weight = np.array([bool(scale and scale.per_weight) for scale in scales], bool)[index]
    # No adult's weight is far enough from this one to matter at so wide a margin.
    weight = np.where(rows.weight[infusions] > 0, rows.weight[infusions], 70)
    implied = rows.value[infusions] * factor * minutes[has_both] * np.where(per_weight, weight, 1)
    ratio = rows.amount[infusions] / implied
    contradicted = infusions[(ratio > _CONTRADICTION) | (ratio < 1 / _CONTRADICTION)]
    contradicted = np.concatenate([contradicted, treatments[rows.amount[treatments] < 0]])
    rows.amount[contradicted], fates[contradicted] = np.nan, Fate.AMOUNT_CONTRADICTED
