"""What a written unit means. The tables beside this file decide; pint only does the arithmetic.

- `atoms.csv`: the UCUM atoms that are accepted, and their spellings.
- `spellings.csv`: whole units that cannot be read atom by atom.
- `meanings.csv`: units whose meaning depends on the variable.
"""

from pulse_interop.harmonize.units.conversions import Conversion, amount_per_minute, conversion
from pulse_interop.harmonize.units.tokens import unit_token

__all__ = ["Conversion", "amount_per_minute", "conversion", "unit_token"]
