"""Lists as users give them."""

import csv
from collections.abc import Iterable
from numbers import Number
from typing import Any


def listed(given: object) -> list[Any]:
    """Take text with commas, one value or several. Numbers become text, as ids are.

    In text, a name that holds a comma stands in double quotes, as in CSV.
    """
    if isinstance(given, str):
        rows = csv.reader(given.splitlines(), skipinitialspace=True)
        return [name.strip() for row in rows for name in row if name.strip()]
    several = given if isinstance(given, Iterable) else [given]
    return [str(one) if isinstance(one, Number) else one for one in several]
