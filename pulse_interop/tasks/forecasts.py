"""Forecasts, which are tasks that their name defines: "map<65 in 8h"."""

import re
from dataclasses import dataclass
from typing import Final, Self

_NUMBER: Final = r"-?\d+(?:\.\d+)?"
_WRITTEN: Final = re.compile(rf"(\w+) *([<>]) *({_NUMBER}) +in +({_NUMBER}) *h", re.IGNORECASE)


@dataclass(frozen=True)
class Forecast:
    """Will some hour's median pass the limit, in the variable's unit, within so many hours?"""

    variable: str
    above: bool
    limit: float
    hours: float

    @classmethod
    def parse(cls, name: str) -> Self | None:
        """Return None for a name that is not written as a forecast."""
        if not (found := _WRITTEN.fullmatch(name.strip())):
            return None
        return cls(found[1].lower(), found[2] == ">", float(found[3]), float(found[4]))
