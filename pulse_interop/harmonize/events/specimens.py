"""Blood gases whose specimen is a result of its own, drawn at the same time."""

from typing import Final

import numpy as np

from pulse_interop.harmonize.events.items import Catalogue
from pulse_interop.harmonize.events.rows import Rows, sort_key
from pulse_interop.harmonize.terms import meaning_of, rules_out
from pulse_interop.harmonize.times import Indices
from pulse_interop.schemas.variables import variables

_GASES: Final = ("po2", "pco2", "ph", "o2sat")


def gases_of_other_specimens(rows: Rows, catalogue: Catalogue) -> Indices:
    """Return the gases beside a specimen that is not arterial. Beside two, it may be either."""
    naming = rows.of(catalogue.traits["names_specimen"])
    texts, index = rows.distinct_texts(naming)
    specimens = [meaning_of(text, "specimens.csv") for text in texts]
    found = [naming[:0]]
    for gas in _GASES if any(specimens) else ():
        variable = variables()[gas]
        is_other = np.array([bool(one and rules_out(one, variable)) for one in specimens])
        others = naming[is_other[index]]
        results = rows.of(catalogue.where("variable", gas) & catalogue.where("kind", "lab"))
        both = np.concatenate([others, results])
        moments = sort_key(rows.stay[both], rows.offset[both])
        found.append(results[np.isin(moments[len(others) :], moments[: len(others)])])
    return np.concatenate(found)
